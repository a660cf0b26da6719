/*
 * A receiver waits for the camera's frames and for Ctrl-C in one poll loop, and prints a line for
 * each frame. It has a name, so its next run goes on where this one stopped.
 *
 *     cc poll_receiver.c -o poll_receiver $(pkg-config --cflags --libs weir)
 *     ./poll_receiver 127.0.0.1:7470 [weir.conf]
 */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <weir.h>

/* Returns a descriptor that becomes readable when the program is told to stop. */
static int watch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void show(const struct weir_message *frame)
{
    const uint8_t *bytes = frame->data;
    uint64_t sum = 0;
    for (size_t i = 0; i < frame->bytes; i++)
        sum += bytes[i];
    printf("%" PRIu64 ": %zu bytes, sum %" PRIu64 " %.*s\n", frame->position, frame->bytes, sum,
           (int)frame->meta_bytes, frame->meta != NULL ? (const char *)frame->meta : "");
    fflush(stdout);
}

/* Returns WEIR_OK after a signal, or else the result that ended the stream. */
static int follow(weir_handle *receiver, int signals)
{
    struct pollfd fds[] = { { signals, POLLIN, 0 }, { weir_fd(receiver), POLLIN, 0 } };
    while (fds[0].revents == 0) {
        struct weir_message frame;
        int result = weir_receive(receiver, &frame, 0);
        if (result == WEIR_OK) {
            show(&frame);
            weir_acknowledge(receiver, &frame);
            weir_release(receiver, &frame);
        } else if (result != WEIR_TIMEOUT) {
            return result;
        }
        /* Sleep only after WEIR_TIMEOUT, but look for a signal after every frame. */
        poll(fds, 2, result == WEIR_TIMEOUT ? -1 : 0);
    }
    return WEIR_OK;
}

int main(int argc, char *argv[])
{
    if (argc < 2) {
        fputs("usage: poll_receiver ADDRESS [CONF]\n", stderr);
        return 2;
    }
    const struct weir_options options = {
        .size = sizeof(options),
        .role = WEIR_RECEIVER,
        .stream = "camera",
        .address = argv[1],
        .name = "printer",
        .conf = argv[2],
    };
    weir_handle *receiver;

    /* With a timeout of 0 it connects in the background, so Ctrl-C works from the start. */
    int result = weir_open(&receiver, &options, 0);
    if (result == WEIR_OK)
        result = follow(receiver, watch_signals());
    /* Stopping tells the broker what has been acknowledged. */
    if (result == WEIR_OK || result == WEIR_END)
        result = weir_stop(receiver, 10000);
    if (result < 0)
        fprintf(stderr, "poll_receiver: %s\n", weir_last_error()->text);
    weir_close(receiver, 1000);
    return result < 0;
}
