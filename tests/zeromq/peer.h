/* What the ZeroMQ tests share: real libzmq peers, and the daemons that they talk to. */
#pragma once

#include <zmq.h>

#include "support/process.h"

#define INPUT_ENDPOINT "ipc://in.sock"
#define OUTPUT_ENDPOINT "ipc://out.sock"

/* The lengths of a message's parts. Its bytes follow from those and its number. */
struct layout {
    size_t count;
    size_t bytes[6];
};

#define ONE_PART(bytes) ((struct layout){ 1, { bytes } })

int peers_leave(void **state);
#define zeromq_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, peers_leave)

/* It binds an endpoint that follows an "@", and queues `queued` messages at most, or any for 0. */
void *peer_open(int type, const char *endpoint, int queued);
/* Waits until all that it has sent is written, or with `drops`, does not. */
void peer_close(void *peer, bool drops);
/* Where a peer or a daemon has bound. Valid until the next call. */
const char *peer_endpoint(void *peer);
const char *daemon_endpoint(struct process *daemon);

/* Each message from 8 bytes on starts with its number. */
bool peer_try_send(void *peer, uint64_t number, struct layout layout, int flags);
void peer_send(void *peer, uint64_t first, uint64_t end, struct layout layout);
void peer_expect(void *peer, uint64_t first, uint64_t end, struct layout layout);
/* Receives a message of one part, checks it, and returns its number. */
uint64_t peer_take(void *peer, size_t bytes);

/* Starts a broker, which the daemons below are led to. */
struct process *serve(const char *settings);
struct process *start_daemon(const char *name, const char *operand, const char *settings);
void end_stream(void);
uint64_t peak_memory_of(const struct process *process);
