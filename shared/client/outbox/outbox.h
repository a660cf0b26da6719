/*
 * An outbox is a sender whose input is messages that other threads put in. They copy each into its
 * memory, or fill a loan of that memory in place, or register memory of their own. The core cuts
 * the messages into batches, and asks the broker for a larger shape when one needs it.
 *
 * Beside errors of the usual kinds, calls give -ETIME at their deadline, -EINVAL for a misuse, and
 * -ENOBUFS if loans hold all the memory. A copy then gets a spare block, if that can be had. Once
 * the sender has failed, calls give its outcome.
 */
#pragma once

#include "base/envelope.h"
#include "client/sender/sender.h"
#include "reactor/monitor.h"

#define OUTBOX_RANGES_MAX 64

struct outbox;
struct block;

struct loan {
    struct block *block; /* NULL once it has been given back */
    uint8_t *data;
    uint64_t bytes;
    bool is_for_copy;
};

struct outbox_progress {
    uint64_t next;
    uint64_t released;
    uint64_t confirmed;
};

enum outbox_ending {
    OUTBOX_OPEN,
    OUTBOX_ENDED, /* the input is complete */
    OUTBOX_ABORTED,
    OUTBOX_STOPPED, /* the input is left unfinished */
};

/* The monitor and the configuration must outlast it. `name` is such as "the program". */
int outbox_create(struct outbox **out, struct monitor *monitor, const struct conf *conf,
                  const char *name, bool resumes, struct error *err);
/* It must have been detached, if it was ever started. */
void outbox_destroy(struct outbox *outbox);
/* The most bytes that a message may have, without its envelope. */
uint64_t outbox_payload_limit(const struct outbox *outbox);

/* On the core. */

/* Starts the sender. The setup needs no input, and its host's on_done may be NULL. */
int outbox_start(struct outbox *outbox, const struct sender_setup *setup, struct error *err);
/* For one that could not be started. */
void outbox_fail(struct outbox *outbox, const struct error *why);
/* To stop it or release it. After a stop, what has been put in is sent within the drain time. */
struct sender *outbox_sender(const struct outbox *outbox);
void outbox_cancel(struct outbox *outbox);
/* Once the sender is done: destroys it, and needs the core no more. Loans stay valid. */
void outbox_detach(struct outbox *outbox);

/* On any other thread, with the monitor's lock. */

/* Waits until a broker has accepted the input. */
int outbox_await_start(struct outbox *outbox, struct deadline *deadline, struct error *err);
int outbox_loan(struct outbox *outbox, struct loan *loan, uint64_t bytes, struct deadline *deadline,
                struct error *err);
void outbox_release(struct outbox *outbox, struct loan *loan);

/*
 * Adds a message whose envelope has passed its check. It is the start of a loan, which stays out,
 * or with none, the bytes at `data`. It lets go of the lock for a long copy.
 */
int outbox_put(struct outbox *outbox, const struct envelope *envelope, const void *data,
               struct loan *loan, uint64_t *position, struct deadline *deadline, struct error *err);

/* A loan that the caller copies one message into, and soon releases. Others wait for its room. */
int outbox_loan_for_copy(struct outbox *outbox, struct loan *loan, const struct envelope *envelope,
                         struct deadline *deadline, struct error *err);
const struct region *outbox_pool_of(const struct loan *loan);

/*
 * A loan may be put before its bytes have come. This says which is the first such message, and the
 * later ones wait behind it; for none, give the next position. Call it before the lock is let go.
 */
void outbox_hold_from(struct outbox *outbox, uint64_t position);
/* That message's bytes will never come. The stream is aborted before it, and the sender fails. */
void outbox_drop_held(struct outbox *outbox, const struct error *why);

/* Records that messages are lost here. It does not wait; the next message does. */
void outbox_put_gap(struct outbox *outbox);

/*
 * A stop or an operator's end drains an outbox, which then takes no more. After this call it goes
 * on taking until outbox_finish(), for an owner that has messages of its own to bring in first.
 */
void outbox_defer_drain(struct outbox *outbox);
bool outbox_is_draining(const struct outbox *outbox);
bool outbox_takes_more(const struct outbox *outbox);

int outbox_register(struct outbox *outbox, void *memory, uint64_t bytes, struct error *err);
int outbox_unregister(struct outbox *outbox, void *memory, struct deadline *deadline,
                      struct error *err);

struct outbox_progress outbox_progress(const struct outbox *outbox);
/*
 * Waits until all before a position is released, or with `is_confirmed`, confirmed. Either way
 * their registered memory is the program's again.
 */
int outbox_await(struct outbox *outbox, uint64_t position, bool is_confirmed,
                 struct deadline *deadline, struct error *err);
/*
 * Takes no more messages, and waits until the sender has sent the rest and is done. A stop lets an
 * earlier ending stand. `reason` is for an abort.
 */
int outbox_finish(struct outbox *outbox, enum outbox_ending ending, const char *reason,
                  struct deadline *deadline, struct error *err);
