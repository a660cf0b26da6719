/*
 * Tagged messages between the ranks of a run, on any transport. Every two ranks have a channel.
 * Messages from one rank with one tag are received in the order that they were sent.
 *
 * A rank that is lost, or silent for the timeout while it is waited for, breaks the communicator:
 * every wait fails from then on, and no request is touched again.
 */
#pragma once

#include "base/key.h"
#include "conf/choices.h"
#include "transport/transport.h"

#define COMM_RANKS_MAX 1024
#define COMM_USER_TAGS ((uint64_t)1 << 63) /* those above are its own */
/* What a rank says when another has closed its channel, as one that has failed does. */
#define COMM_LOST_TEXT "lost rank"

struct comm;

struct comm_setup {
    uint32_t rank;
    uint32_t size;
    struct address address; /* to listen on */
    struct key key;
    uint64_t timeout_ns;
    enum poll_mode poll;
    struct rdma_conf rdma;
    int stop_fd; /* a wait ends once this is readable; may be -1 */
};

/* The caller keeps it, and its data, until it is done. */
struct comm_request {
    struct list node;
    uint32_t peer;
    uint64_t tag;
    uint8_t *data;
    uint64_t bytes;
    uint64_t moved;
    bool is_done;
};

int comm_create(struct comm **out, const struct comm_setup *setup, struct error *err);
/* Where it listens, with the real port. */
const struct address *comm_address(const struct comm *comm);
/* Takes every rank's address, and returns once all its channels are open. */
int comm_connect(struct comm *comm, const struct address addresses[]);
/* Waits for the others to leave too, so that none takes this for a loss. */
int comm_leave(struct comm *comm);
void comm_destroy(struct comm *comm);

uint32_t comm_rank(const struct comm *comm);
uint32_t comm_size(const struct comm *comm);
/* Why a call has failed. */
const struct error *comm_error(const struct comm *comm);
/* Breaks it, if it is not broken yet. Returns the code. */
int comm_fail(struct comm *comm, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Neither blocks. The rank is another than this one, and both ends give the same size. */
void comm_send(struct comm *comm, struct comm_request *request, uint32_t rank, uint64_t tag,
               const void *data, uint64_t bytes);
void comm_receive(struct comm *comm, struct comm_request *request, uint32_t rank, uint64_t tag,
                  void *data, uint64_t bytes);
/* Does what can be done without waiting. */
int comm_progress(struct comm *comm);
int comm_wait(struct comm *comm, const struct comm_request *request);
/* Serves the other ranks until `stop_fd` is readable. */
void comm_idle(struct comm *comm);
