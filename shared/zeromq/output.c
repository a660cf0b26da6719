/*
 * libzmq sends each part from the batch's own buffer, and says when it is done with it. A write
 * finishes only then, so the receiver's pool bounds the memory, and the cursor passes no message
 * that is still in libzmq. libzmq is also done with a message when it drops it because its peer has
 * left. It always reports the departure first, and such a message is sent again.
 */
#include "zeromq/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <zmq.h>

#include "base/envelope.h"
#include "payload/threaded.h"
#include "reactor/workers.h"
#include "zeromq/socket.h"

#define FLIGHTS_MAX 4096
#define PEERS_TICK_NS (200 * MILLISECOND)
#define SUBSCRIBE_MARK 1

/* A message on its way out. */
struct flight {
    struct zeromq_output *output;
    const uint8_t *data;
    struct envelope envelope;
    uint64_t part_count; /* that libzmq has yet to let go of */
    bool is_written;
};

struct zeromq_output {
    struct output output;
    struct core *core;
    struct timer peers_timer;
    struct zeromq_socket socket;
    int landed_event; /* the last flight has landed */

    /* The worker's. */
    int64_t topic_count;
    uint64_t position;      /* of the first message that has not been written */
    uint64_t loss_position; /* what that was when a peer first left too soon, or UINT64_MAX */

    /* Under the socket's lock. */
    uint64_t departures; /* that the socket has acted on */
    uint32_t flying_count;
    struct flight flights[FLIGHTS_MAX];
};

static struct zeromq_output *output_of(struct output *output)
{
    return OWNER_OF(output, struct zeromq_output, output);
}

static bool is_well(struct zeromq_output *self)
{
    return threaded_output_is_ok(&self->output);
}

static bool publishes(const struct zeromq_output *self)
{
    return self->socket.name.type == ZEROMQ_PUB;
}

/* Takes the lock, and brings the peers up to date. */
static const struct peers *lock_peers(struct zeromq_output *self)
{
    pthread_mutex_lock(&self->socket.lock);
    peers_update(&self->socket.peers);
    return &self->socket.peers;
}

static void unlock(struct zeromq_output *self)
{
    pthread_mutex_unlock(&self->socket.lock);
}

/* On whichever thread lets go of the part. Subscribers that stay must not get a message twice. */
static void on_part_freed(void *data, void *hint)
{
    struct flight *flight = hint;
    struct zeromq_output *self = flight->output;
    struct peers *peers = &self->socket.peers;
    pthread_mutex_lock(&self->socket.lock);
    if (--flight->part_count == 0) {
        peers_update(peers);
        flight->is_written =
            peers->departures == self->departures || (publishes(self) && peers->count > 0);
        if (--self->flying_count == 0)
            eventfd_write(self->landed_event, 1);
    }
    unlock(self);
}

/* Lets the I/O thread finish what it has begun, and the socket hear of it. */
static void catch_up(struct zeromq_output *self)
{
    int events = 0;
    size_t bytes = sizeof(events);
    brake_hold(&self->socket.brake);
    brake_release(&self->socket.brake);
    zmq_getsockopt(self->socket.handle, ZMQ_EVENTS, &events, &bytes);
}

/* libzmq tells of a topic's first subscriber, and of its last one's leaving. */
static bool has_subscriber(struct zeromq_output *self)
{
    uint8_t mark = 0;
    for (int bytes = 0; (bytes = zmq_recv(self->socket.handle, &mark, 1, ZMQ_DONTWAIT)) >= 0;)
        if (bytes > 0 && mark <= SUBSCRIBE_MARK)
            self->topic_count += mark == SUBSCRIBE_MARK ? 1 : -1;
    return self->topic_count > 0;
}

/* While nothing is in flight. Without a subscriber, a PUB would drop everything. */
static void await_peer(struct zeromq_output *self)
{
    for (uint64_t pause_ns = 0; is_well(self); workers_pause(&pause_ns)) {
        const struct peers *peers = lock_peers(self);
        bool has_peer = peers->count > 0;
        bool has_lost_one = peers->departures != self->departures;
        self->departures = peers->departures;
        unlock(self);
        if (has_lost_one)
            catch_up(self);
        else if (has_peer && (!publishes(self) || has_subscriber(self)))
            return;
    }
}

/*
 * Returns false if there was no peer, which only a first part can find. libzmq drops the rest of a
 * message whose peer leaves halfway.
 */
static bool send_part(struct flight *flight, const uint8_t *data, uint32_t bytes, bool has_more)
{
    zmq_msg_t part;
    int status = zmq_msg_init_data(&part, (void *)data, bytes, on_part_freed, flight);
    ASSERT(status == 0); /* only memory could be lacking, and libzmq does not survive that */
    if (zmq_msg_send(&part, flight->output->socket.handle, has_more ? ZMQ_SNDMORE : 0) >= 0)
        return true;
    pthread_mutex_lock(&flight->output->socket.lock);
    flight->part_count = UINT64_MAX; /* so that it does not land */
    flight->output->flying_count--;
    unlock(flight->output);
    zmq_msg_close(&part);
    return false;
}

/* Returns false once a peer has left, or if there is none. */
static bool launch(struct zeromq_output *self, struct flight *flight)
{
    const struct envelope *envelope = &flight->envelope;
    const uint8_t *data = flight->data;
    uint64_t count = max_u64(envelope->part_count, 1);
    pthread_mutex_lock(&self->socket.lock);
    bool goes_on = self->socket.peers.departures == self->departures;
    flight->part_count = count;
    self->flying_count += goes_on;
    unlock(self);
    for (uint64_t i = 0; goes_on && i < count; i++) {
        uint32_t bytes = (uint32_t)envelope->payload_bytes;
        if (envelope->part_count > 0)
            memcpy(&bytes, (const uint8_t *)envelope->part_bytes + i * sizeof(bytes),
                   sizeof(bytes));
        goes_on = send_part(flight, data, bytes, i + 1 < count);
        data += bytes;
    }
    return goes_on;
}

/* The socket is polled too, since a lost peer's queue is freed only once it has answered. */
static void await_landing(struct zeromq_output *self)
{
    zmq_pollitem_t items[] = { { .socket = self->socket.handle, .events = ZMQ_POLLIN },
                               { .fd = self->landed_event, .events = ZMQ_POLLIN } };
    while (is_well(self)) {
        eventfd_t count = 0;
        eventfd_read(self->landed_event, &count);
        pthread_mutex_lock(&self->socket.lock);
        bool has_landed = self->flying_count == 0;
        unlock(self);
        if (has_landed)
            return;
        zmq_poll(items, COUNT_OF(items), ZEROMQ_SEND_WAIT_MS);
        if (items[0].revents != 0)
            has_subscriber(self);
    }
}

/* A subscriber is free to leave. */
static void note_loss(struct zeromq_output *self)
{
    if (publishes(self))
        return;
    self->loss_position = min_u64(self->loss_position, self->position);
    diag_warning("%s: a peer left while messages were on their way, and what it had not read is "
                 "lost; going on from position %" PRIu64,
                 self->output.name, self->position);
}

/* Sends the first flights until each has been written to a connection. */
static void fly(struct zeromq_output *self, uint32_t count)
{
    for (uint32_t first = 0; first < count;) {
        uint32_t end = first;
        await_peer(self);
        while (end < count && is_well(self) &&
               (self->flights[end].is_written || launch(self, &self->flights[end])))
            end++;
        await_landing(self);
        if (!is_well(self))
            return;
        for (; first < count && self->flights[first].is_written; first++)
            self->position++;
        if (first < end)
            note_loss(self);
    }
}

static bool have_peers_taken(struct zeromq_output *self, bool needs_empty)
{
    bool have_taken = peers_have_taken(lock_peers(self), needs_empty);
    unlock(self);
    return have_taken;
}

/*
 * Waits under the brake, where it shows whether a peer leaves with bytes unread. If there are other
 * peers it waits only a little, since their heartbeats need answers.
 */
static void watch_peers(struct zeromq_output *self, bool needs_empty, uint64_t *pause_ns)
{
    bool has_dropped = false;
    for (bool goes_on = true; goes_on && is_well(self);) {
        workers_pause(pause_ns);
        const struct peers *peers = lock_peers(self);
        bool have_taken = peers_have_taken(peers, needs_empty);
        has_dropped = peers_have_dropped(peers);
        goes_on = !have_taken && !has_dropped && peers->count == 1;
        unlock(self);
    }
    if (has_dropped)
        note_loss(self);
}

/*
 * libzmq lets go of a short message once it has gathered it for a write, and the kernel takes that
 * only if it has room. `needs_empty` waits until the peers have everything, both before and after
 * the I/O thread has had its turn.
 */
static void await_kernel(struct zeromq_output *self, bool needs_empty)
{
    bool is_over = false;
    for (uint64_t pause_ns = 0; !is_over && is_well(self);) {
        bool had_taken = have_peers_taken(self, needs_empty);
        if (had_taken && !needs_empty)
            return;
        brake_hold(&self->socket.brake);
        is_over = had_taken && have_peers_taken(self, needs_empty);
        if (!is_over)
            watch_peers(self, needs_empty, &pause_ns);
        brake_release(&self->socket.brake);
    }
}

static void send_batch(struct zeromq_output *self, const struct batch *batch)
{
    const uint8_t *data = extent_data(&batch->extents[0]);
    self->position = batch_position(batch, 0);
    for (uint32_t i = 0, count = 0; i < batch->count && is_well(self); i++) {
        struct flight *flight = &self->flights[count++];
        uint32_t bytes = batch->table[i].bytes;
        flight->data = data;
        flight->envelope = (struct envelope){ .payload_bytes = bytes };
        flight->is_written = false;
        if (batch->has_envelopes && !envelope_read(&flight->envelope, data, bytes)) {
            error_format(&self->output.error, -EBADMSG,
                         "the message at position %" PRIu64 " has a malformed envelope",
                         batch_position(batch, i));
        } else if (count == FLIGHTS_MAX || i + 1 == batch->count) {
            fly(self, count);
            count = 0;
        }
        data += bytes;
    }
    /* TCP delivers after a close, but a peer on ipc may drop what it has not read by then. */
    await_kernel(self, self->socket.name.path != NULL);
}

static void take(struct output *output, struct output_request *request)
{
    struct zeromq_output *self = output_of(output);
    if (request->batch != NULL)
        send_batch(self, request->batch);
    else if (request->closing != CLOSING_NONE)
        await_kernel(self, true);
    else if (request->is_last && self->loss_position != UINT64_MAX)
        error_format(&output->error, -EPIPE,
                     "a peer of %s left with messages on their way, first at position %" PRIu64
                     ", so some before there may be lost; set receiver.from to send them again",
                     output->name, self->loss_position);
    /* The batch's buffer is free from here on, so libzmq must be done with it. */
    if (output->error.code != 0)
        zeromq_socket_close(&self->socket);
}

static void flush(struct output *output, struct output_request *request)
{
    request->done(request);
}

/* So that peers are reported, and their events do not pile up, while nothing is sent. */
static void on_peers_due(struct timer *timer)
{
    struct zeromq_output *self = OWNER_OF(timer, struct zeromq_output, peers_timer);
    lock_peers(self);
    unlock(self);
    timer_set(self->core, timer, core_now(self->core) + PEERS_TICK_NS);
}

static void destroy(struct output *output)
{
    struct zeromq_output *self = output_of(output);
    timer_cancel(self->core, &self->peers_timer);
    threaded_cancel_output(output);
    zeromq_socket_close(&self->socket);
    if (self->landed_event >= 0)
        close(self->landed_event);
    free(self);
}

static int start(struct zeromq_output *self, const struct conf *conf, struct error *err)
{
    if ((self->landed_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return error_system(err, -errno, "cannot make an eventfd");
    if (zeromq_socket_open(&self->socket, self->core, conf->receiver.output, false, err) < 0)
        return conf_blame(conf, "receiver.output", err);
    zeromq_socket_start(&self->socket);
    on_peers_due(&self->peers_timer);
    return threaded_start(&self->output.worker, self->core, err);
}

int zeromq_output_open(struct output **out, struct core *core, const struct conf *conf,
                       struct error *err)
{
    static const struct output_ops ops = {
        .write = threaded_write,
        .flush = flush,
        .cancel = threaded_cancel_output,
        .destroy = destroy,
        .take = take,
    };
    struct zeromq_output *self = calloc(1, sizeof(*self));
    if (self == NULL)
        return error_no_memory(err);
    self->output.ops = &ops;
    self->output.takes_messages = true;
    text_format(self->output.name, sizeof(self->output.name), "%s", conf->receiver.output);
    self->core = core;
    self->loss_position = UINT64_MAX;
    for (size_t i = 0; i < FLIGHTS_MAX; i++)
        self->flights[i].output = self;
    timer_init(&self->peers_timer, on_peers_due);
    if (start(self, conf, err) < 0) {
        destroy(&self->output);
        return error_code(err);
    }
    *out = &self->output;
    return 0;
}
