/*
 * Works out which messages the reader of a pipe or a socket has taken, from what the kernel says is
 * still unread. The worker that writes and the core that asks may call it at the same time.
 */
#pragma once

#include <pthread.h>

#include "payload/output.h"

struct outpipe {
    pthread_mutex_t lock;
    int fd; /* the caller's; -1 while it is not open */
    bool is_socket;
    struct list batches; /* that have not been taken whole */
    uint64_t written_bytes;
    uint64_t taken_bytes; /* of whole messages, with their framing */
};

void outpipe_init(struct outpipe *pipe, bool is_socket);
void outpipe_destroy(struct outpipe *pipe);
/* After opening a descriptor, and with -1 before closing it. */
void outpipe_set_fd(struct outpipe *pipe, int fd);

/* Before a batch is written in that framing. */
int outpipe_expect(struct outpipe *pipe, const struct batch *batch, enum framing framing,
                   struct error *err);
/* After each write. */
void outpipe_count(struct outpipe *pipe, uint64_t bytes);
/* As `poll` in struct output_ops. */
bool outpipe_poll(struct outpipe *pipe, struct mark *taken, uint64_t *bytes);
/* Whether all that it was told to expect has been seen to be taken. */
bool outpipe_is_drained(struct outpipe *pipe);
