/*
 * One thread copies messages from the socket into an outbox. libzmq does not say how much it holds,
 * so the thread watches the heap, which nothing else in a sender fills, and brakes libzmq when that
 * has grown. Whatever it knows or suspects to be lost becomes a gap, and fails the sender's end.
 */
#include "zeromq/input.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "reactor/workers.h"
#include "zeromq/parts.h"
#include "zeromq/socket.h"

/* What libzmq may queue before it is braked. It goes on at half. */
#define QUEUE_BYTES (16 * MIB)
/* What libzmq may need for a peer beside the bytes of its message: when busy, and when idle. */
#define BUSY_PEER_BYTES (64 * MIB)
#define IDLE_PEER_BYTES (256 * KIB)

/* How often the heap is looked at: while messages come, and while none does. */
#define BUSY_TICK_NS MILLISECOND
#define IDLE_TICK_MS 10
/* After a wait for the broker of so many ticks, libzmq is braked whatever it holds. */
#define STALLED_TICKS 50
/* Peers that send nothing for this long at a stop are taken to have nothing on its way. */
#define QUIET_NS (100 * MILLISECOND)

struct zeromq_input {
    struct client_host host; /* as the owner gave it */
    struct monitor monitor;
    struct outbox *outbox;
    struct workers *worker;
    struct job job;
    struct error outcome;

    /* The thread's. */
    struct zeromq_socket socket;
    uint64_t own_heap_bytes; /* with nothing in libzmq */
    uint64_t ticked_ns;
    uint64_t received_ns; /* since then the peers have been quiet */
    uint64_t stop_ns;     /* when it was asked to, or FOREVER */
    bool is_over;         /* the outbox takes no more */
    uint64_t loss_count;
    struct parts parts;
};

#ifdef WEIR_SANITIZED
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
#endif

static uint64_t heap_bytes(void)
{
#ifdef WEIR_SANITIZED
    if (__sanitizer_get_current_allocated_bytes != NULL)
        return __sanitizer_get_current_allocated_bytes();
#endif
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static uint64_t held_bytes(const struct zeromq_input *input)
{
    uint64_t bytes = heap_bytes();
    return bytes - min_u64(bytes, input->own_heap_bytes);
}

/* Whether libzmq holds more than the largest message from each peer could explain. */
static bool is_overfull(const struct zeromq_input *input)
{
    uint64_t limit = outbox_payload_limit(input->outbox);
    uint64_t peer_count = max_u64(input->socket.peers.count, 1);
    return held_bytes(input) > peer_count * (limit + limit / 8 + BUSY_PEER_BYTES);
}

static void record_loss(struct zeromq_input *input, const char *why)
{
    monitor_lock(&input->monitor);
    uint64_t position = outbox_progress(input->outbox).next;
    outbox_put_gap(input->outbox);
    monitor_unlock(&input->monitor);
    input->loss_count++;
    diag_error("stream %s: recording a gap at position %" PRIu64 ": %s",
               input->host.conf->pipeline.stream, position, why);
}

/* Puts the message that has been received into the outbox, however long that takes. */
static void store(struct zeromq_input *input)
{
    struct brake *brake = &input->socket.brake;
    struct error err;
    int status = -ETIME;
    for (unsigned ticks = 0; status == -ETIME; ticks++) {
        if (ticks > 0 &&
            (ticks == STALLED_TICKS || held_bytes(input) > input->parts.bytes + QUEUE_BYTES))
            brake_hold(brake);
        struct deadline deadline = { .timeout_ns = brake->is_held ? FOREVER : BUSY_TICK_NS };
        monitor_lock(&input->monitor);
        status = parts_put(&input->parts, input->outbox, &input->monitor, &deadline, &err);
        input->is_over = !outbox_takes_more(input->outbox);
        monitor_unlock(&input->monitor);
    }
    parts_clear(&input->parts);
    if (status < 0 && !input->is_over)
        record_loss(input, err.text);
}

/* Brakes libzmq, and stores every whole message that it has. Returns whether it had one. */
static bool store_queue(struct zeromq_input *input)
{
    bool has_stored = false;
    brake_hold(&input->socket.brake);
    for (; !input->is_over && parts_receive(&input->parts, input->socket.handle); has_stored = true)
        store(input);
    return has_stored;
}

/* Nobody can tell whose message is endless. What the peers had sent before it is still stored. */
static void cut_peers(struct zeromq_input *input)
{
    struct zeromq_socket *socket = &input->socket;
    char why[ERROR_TEXT_BYTES];
    peers_cut(&socket->peers);
    brake_release(&socket->brake);
    for (uint64_t pause_ns = 0; peers_are_being_cut(&socket->peers); workers_pause(&pause_ns))
        peers_update(&socket->peers);
    store_queue(input);
    record_loss(input, text_format(why, sizeof(why),
                                   "a message has passed the limit of %s without ending, so every "
                                   "ZeroMQ peer was disconnected",
                                   format_exact_size(outbox_payload_limit(input->outbox)).text));
}

/* It also clears the monitor's descriptor, so that a later change shows there. */
static void tick(struct zeromq_input *input, uint64_t now_ns)
{
    struct error ignored;
    input->ticked_ns = now_ns;
    peers_update(&input->socket.peers);
    monitor_lock(&input->monitor);
    input->is_over = !outbox_takes_more(input->outbox);
    if (input->stop_ns == FOREVER && outbox_is_draining(input->outbox))
        input->stop_ns = input->received_ns = now_ns;
    monitor_wait(&input->monitor, &(struct deadline){ 0 }, &ignored);
    monitor_unlock(&input->monitor);
}

static void on_message(struct zeromq_input *input)
{
    store(input);
    input->received_ns = clock_now_ns();
    if (input->received_ns < input->ticked_ns + BUSY_TICK_NS)
        return;
    tick(input, input->received_ns);
    uint64_t bytes = held_bytes(input);
    if (bytes > QUEUE_BYTES)
        brake_hold(&input->socket.brake);
    else if (bytes <= QUEUE_BYTES / 2)
        brake_release(&input->socket.brake);
}

/* With the brake held and no message to be had, all that libzmq holds is unfinished. */
static void await_message(struct zeromq_input *input)
{
    struct zeromq_socket *socket = &input->socket;
    zmq_pollitem_t items[] = { { .socket = socket->handle, .events = ZMQ_POLLIN },
                               { .socket = socket->peers.monitor, .events = ZMQ_POLLIN },
                               { .fd = input->monitor.fd, .events = ZMQ_POLLIN } };
    if (socket->brake.is_held) {
        peers_update(&socket->peers);
        if (is_overfull(input))
            cut_peers(input);
        input->received_ns = clock_now_ns(); /* a peer cannot be heard under the brake */
    }
    brake_release(&socket->brake);
    bool is_watchful = socket->peers.count > 0 || input->stop_ns != FOREVER;
    zmq_poll(items, COUNT_OF(items), is_watchful ? IDLE_TICK_MS : -1);
    if (items[0].revents != 0)
        return;
    tick(input, clock_now_ns());
    if (is_overfull(input))
        brake_hold(&socket->brake);
}

/* Returns once the peers are quiet at a stop, or false if they are not within half its time. */
static bool carry(struct zeromq_input *input)
{
    uint64_t patience_ns = conf_drain_ns(&input->host.conf->pipeline) / 2;
    uint64_t quiet_ns = min_u64(QUIET_NS, patience_ns / 2);
    while (!input->is_over) {
        if (input->ticked_ns >= clock_after(input->stop_ns, patience_ns) &&
            input->ticked_ns < input->received_ns + quiet_ns)
            return false;
        if (parts_receive(&input->parts, input->socket.handle)) {
            on_message(input);
        } else if (input->stop_ns == FOREVER || input->socket.brake.is_held ||
                   input->ticked_ns < input->received_ns + quiet_ns) {
            await_message(input);
        } else if (!store_queue(input)) {
            return true;
        }
    }
    return true;
}

/* A large message that had not all arrived shows in what the closing frees. */
static void close_socket(struct zeromq_input *input, bool is_quiet)
{
    struct zeromq_socket *socket = &input->socket;
    store_queue(input);
    peers_update(&socket->peers);
    uint64_t idle_bytes = (socket->peers.count + 2) * IDLE_PEER_BYTES;
    uint64_t open_bytes = heap_bytes();
    zeromq_socket_close(socket);
    if (!input->is_over && (!is_quiet || open_bytes > heap_bytes() + idle_bytes))
        record_loss(input, "a ZeroMQ peer was still sending, and what was on its way is lost; "
                           "stop the peer first");
}

/* No peer is let in before the broker has accepted the input, so a refusal loses nothing. */
static void run(struct job *job)
{
    struct zeromq_input *input = OWNER_OF(job, struct zeromq_input, job);
    struct deadline never = { .timeout_ns = FOREVER };
    struct error err;
    monitor_lock(&input->monitor);
    outbox_await_start(input->outbox, &never, &err);
    outbox_defer_drain(input->outbox);
    monitor_unlock(&input->monitor);
    input->own_heap_bytes = heap_bytes();
    tick(input, clock_now_ns());
    if (!input->is_over)
        zeromq_socket_start(&input->socket);
    close_socket(input, carry(input));
    monitor_lock(&input->monitor);
    outbox_finish(input->outbox, OUTBOX_ENDED, NULL, &never, &err);
    monitor_unlock(&input->monitor);
}

static void on_sender_done(void *owner, const struct error *outcome)
{
    ((struct zeromq_input *)owner)->outcome = *outcome;
}

/* The thread outlasts the sender, so the host hears of the outcome only here. */
static void on_thread_done(struct job *job)
{
    struct zeromq_input *input = OWNER_OF(job, struct zeromq_input, job);
    if (input->outcome.code == 0 && input->loss_count > 0) {
        error_format(&input->outcome, -ERROR_REFUSED,
                     "messages from ZeroMQ were lost in %" PRIu64 " place%s, each marked by a gap",
                     input->loss_count, plural(input->loss_count));
        diag_error("stream %s: %s", input->host.conf->pipeline.stream, input->outcome.text);
    }
    input->host.on_done(input->host.owner, &input->outcome);
}

static int start(struct zeromq_input *input, struct sender_setup setup, struct error *err)
{
    const struct conf *conf = setup.host.conf;
    setup.host.on_done = on_sender_done;
    setup.host.owner = input;
    if (monitor_init(&input->monitor, err) < 0 ||
        outbox_create(&input->outbox, &input->monitor, conf, conf->sender.input, false, err) < 0 ||
        workers_create(&input->worker, setup.host.core, 1, WORKERS_FINISH, err) < 0)
        return error_code(err);
    if (zeromq_socket_open(&input->socket, setup.host.core, conf->sender.input, true, err) < 0)
        return conf_blame(conf, "sender.input", err);
    input->monitor.core = setup.host.core;
    return outbox_start(input->outbox, &setup, err);
}

int zeromq_input_start(struct zeromq_input **out, struct sender **sender,
                       const struct sender_setup *setup, struct error *err)
{
    struct zeromq_input *input = calloc(1, sizeof(*input));
    if (input == NULL)
        return error_no_memory(err);
    input->host = setup->host;
    input->job = (struct job){ .work = run, .done = on_thread_done };
    input->stop_ns = FOREVER;
    if (start(input, *setup, err) < 0) {
        zeromq_input_destroy(input);
        return error_code(err);
    }
    workers_submit(input->worker, &input->job);
    *sender = outbox_sender(input->outbox);
    *out = input;
    return 0;
}

void zeromq_input_destroy(struct zeromq_input *input)
{
    if (input->worker != NULL)
        workers_destroy(input->worker);
    zeromq_socket_close(&input->socket);
    if (input->outbox != NULL) {
        outbox_detach(input->outbox);
        outbox_destroy(input->outbox);
    }
    monitor_destroy(&input->monitor);
    free(input);
}
