/* A handle runs one client on a thread of its own. Its role says which. */
#pragma once

#include "client/client.h"
#include "client/operator.h"
#include "libweir/copies.h"
#include "libweir/tickets.h"
#include "libweir/weir.h"
#include "reactor/monitor.h"
#include "reactor/thread.h"

struct handle_role {
    const char *noun;
    enum role counted_as;
    /* On the caller's thread, before the handle's starts and after it has ended. */
    int (*create)(weir_handle *handle, const struct weir_options *options, struct error *err);
    void (*destroy)(weir_handle *handle);

    /* On the handle's thread. Unless start() fails, the loop runs until the host hears on_done. */
    int (*start)(weir_handle *handle, struct client_host host, struct error *err);
    void (*fail)(weir_handle *handle, const struct error *why);
    void (*cancel)(weir_handle *handle);
    void (*detach)(weir_handle *handle);

    /* On the caller's thread, with the lock. */
    int (*await_start)(weir_handle *handle, struct deadline *deadline, struct error *err);
    int (*stop)(weir_handle *handle, struct deadline *deadline, struct error *err);
    void (*get_progress)(const weir_handle *handle, struct weir_progress *progress);
    /* Fills in a loan of so many bytes, or the next message. Returns its holder, or NULL. */
    void *(*take)(weir_handle *handle, struct weir_message *message, size_t bytes,
                  struct deadline *deadline, struct error *err);
    void (*release)(weir_handle *handle, void *holder); /* may be NULL */
};

extern const struct handle_role sender_role;
extern const struct handle_role receiver_role;
extern const struct handle_role request_role;
extern const struct handle_role watcher_role;

/* It lies in a mapping that a fork wipes, so a child finds no role in it. */
struct weir_handle {
    const struct handle_role *role;
    uint64_t id; /* a later handle may have this one's address, but not this */
    struct conf conf;
    struct monitor monitor;
    struct tickets tickets; /* under its lock */
    struct copies copies;   /* likewise */
    void *client;           /* the role's */
    bool is_anonymous;

    struct thread thread;
    struct core *core;
    struct stats *stats;
    bool is_client_done; /* only its thread's */
    bool is_running;     /* likewise */
    struct job cancel;
    struct diag_sink sink;

    pthread_mutex_t join_lock;
    bool is_joined;

    pthread_mutex_t news_lock;
    char news[ERROR_TEXT_BYTES]; /* the client's latest diagnostic */
};

/* What weir_message.internal holds. */
struct message_state {
    uint64_t handle_id; /* that it came from */
    uint64_t ticket;
    uint64_t words[4]; /* the role's */
};

_Static_assert(sizeof(struct message_state) == sizeof(((struct weir_message *)NULL)->internal),
               "changing this changes the library's interface");

static inline struct message_state *message_state(const struct weir_message *message)
{
    return (struct message_state *)message->internal;
}

static inline bool message_is_from(const struct weir_message *message, const weir_handle *handle)
{
    return message_state(message)->handle_id == handle->id;
}

/* The block or parcel of a loan or a view that the program has yet to give back; or NULL. */
static inline void *message_holder(const struct weir_message *message, const weir_handle *handle)
{
    return message_is_from(message, handle)
               ? tickets_find_holder(&handle->tickets, message_state(message)->ticket)
               : NULL;
}

static inline void message_give_back(struct weir_message *message, weir_handle *handle)
{
    tickets_remove(&handle->tickets, message_state(message)->ticket);
    message_state(message)->ticket = NO_TICKET;
    message->data = NULL;
}

/* What a call can wait for. */
enum call_kind {
    CALL_CONNECT = WEIR_CONNECTED,
    CALL_RECEIVED = WEIR_RECEIVED,
    CALL_DURABLE = WEIR_DURABLE,
    CALL_COPIED = WEIR_COPIED,
    CALL_TAKE, /* a loan or a message */
    CALL_SEND,
    CALL_UNREGISTER,
    CALL_FINISH,
};

static inline struct deadline deadline_of(int timeout, enum call_kind kind)
{
    return (struct deadline){ .timeout_ns = timeout < 0 ? FOREVER : (uint64_t)timeout * MILLISECOND,
                              .kind = kind };
}

/* Has the role fill a message, and gives that a ticket. `bytes` is for a loan. With the lock. */
int handle_take(weir_handle *handle, struct weir_message *message, size_t bytes, int timeout,
                struct error *err);

/*
 * For a role's start(). librdmacm opens a device once for the whole process, and a forked child
 * inherits what only its parent may use. So this refuses RDMA in a child whose parent has used it.
 */
int handle_claim_devices(const struct destination *broker, struct error *err);

/* For a role's start(): moves the thread, and the pools that it makes, beside the client's GPU. */
void handle_move_near(weir_handle *handle, const struct gpu_site *site);

/* Starts a call: returns a weir_result, and with WEIR_OK takes the lock. `role` may be NULL. */
int handle_enter(weir_handle *handle, const struct handle_role *role);
/* Ends it: lets go of the lock, and turns a status with its error into a weir_result. */
int handle_leave(weir_handle *handle, int status, const struct error *err, enum weir_fate fate);

/* The handle may be NULL. Sets the thread's last error, and returns its result. */
int handle_report(weir_handle *handle, const struct error *err, enum weir_fate fate);
int handle_misuse(const char *text);
/* Of all that a sender has been given. With the lock. */
enum weir_fate handle_fate(const weir_handle *handle);
