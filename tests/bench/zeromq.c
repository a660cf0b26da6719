/*
 * One end of ZeroMQ's PUSH to PULL. The puller binds, and prints the messages per second between
 * its first and its last. Neither end looks at the bytes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "base/clock.h"
#include "base/error.h"

/* Each end may queue as much as Weir's default window. */
#define QUEUE_BYTES (32 * MIB)
/* A shorter message is quicker to copy than to lend. */
#define LEND_BYTES_MIN (64 * KIB)
#define PATIENCE_MS 60000

static int lend(void *socket, void *data, size_t bytes)
{
    zmq_msg_t message;
    zmq_msg_init_data(&message, data, bytes, NULL, NULL);
    return zmq_msg_send(&message, socket, 0);
}

static bool push(void *socket, uint64_t count, void *data, size_t bytes)
{
    for (uint64_t i = 0; i < count; i++)
        if ((bytes >= LEND_BYTES_MIN ? lend(socket, data, bytes)
                                     : zmq_send(socket, data, bytes, 0)) < 0)
            return false;
    return true;
}

static bool pull(void *socket, uint64_t count)
{
    zmq_msg_t message;
    uint64_t start_ns = 0;
    zmq_msg_init(&message);
    for (uint64_t i = 0; i < count; i++) {
        if (zmq_msg_recv(&message, socket, 0) < 0)
            return false;
        if (i == 0)
            start_ns = clock_now_ns();
    }
    printf("%.0f\n", (double)(count - 1) / clock_seconds(clock_now_ns() - start_ns));
    zmq_msg_close(&message);
    return true;
}

static void set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

int main(int argc, char *argv[])
{
    size_t bytes = argc == 5 ? strtoull(argv[3], NULL, 10) : 0;
    void *data = bytes > 0 ? malloc(bytes) : NULL;
    if (data == NULL) {
        fputs("usage: bench_zeromq push|pull COUNT BYTES ENDPOINT\n", stderr);
        return EXIT_USAGE;
    }
    memset(data, 1, bytes);
    bool pushes = strcmp(argv[1], "push") == 0;
    uint64_t count = strtoull(argv[2], NULL, 10);
    void *context = zmq_ctx_new();
    void *socket = zmq_socket(context, pushes ? ZMQ_PUSH : ZMQ_PULL);
    set_option(socket, pushes ? ZMQ_SNDHWM : ZMQ_RCVHWM, (int)max_u64(QUEUE_BYTES / bytes, 1));
    set_option(socket, pushes ? ZMQ_SNDTIMEO : ZMQ_RCVTIMEO, PATIENCE_MS);
    set_option(socket, ZMQ_LINGER, PATIENCE_MS);

    bool has_succeeded = pushes
                             ? zmq_connect(socket, argv[4]) == 0 && push(socket, count, data, bytes)
                             : zmq_bind(socket, argv[4]) == 0 && pull(socket, count);
    if (!has_succeeded)
        fprintf(stderr, "%s: %s\n", argv[4], zmq_strerror(zmq_errno()));
    zmq_close(socket);
    zmq_ctx_term(context);
    free(data);
    return has_succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
