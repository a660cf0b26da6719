#include "zeromq/peer.h"

#include <stdio.h>

#define PATIENCE_MS 120000

struct peer {
    void *context;
    void *socket;
};

static struct peer peers[16];
static size_t peer_count;
static char broker_address[512];

static void set_option(void *socket, int option, int value)
{
    assert_int_equal(zmq_setsockopt(socket, option, &value, sizeof(value)), 0);
}

void *peer_open(int type, const char *endpoint, int queued)
{
    assert_true(peer_count < COUNT_OF(peers));
    void *context = zmq_ctx_new();
    void *socket = zmq_socket(context, type);
    assert_non_null(socket);
    peers[peer_count++] = (struct peer){ context, socket };
    set_option(socket, ZMQ_SNDHWM, queued);
    set_option(socket, ZMQ_RCVHWM, queued);
    set_option(socket, ZMQ_SNDTIMEO, PATIENCE_MS);
    set_option(socket, ZMQ_RCVTIMEO, PATIENCE_MS);
    set_option(socket, ZMQ_RECONNECT_IVL, 10);
    if (type == ZMQ_SUB)
        assert_int_equal(zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0), 0);
    assert_int_equal(
        endpoint[0] == '@' ? zmq_bind(socket, endpoint + 1) : zmq_connect(socket, endpoint), 0);
    return socket;
}

void peer_close(void *peer, bool drops)
{
    for (struct peer *each = peers; each < peers + peer_count; each++) {
        if (peer == NULL || each->socket != peer)
            continue;
        set_option(peer, ZMQ_LINGER, drops ? 0 : PATIENCE_MS);
        zmq_close(peer);
        zmq_ctx_term(each->context);
        each->socket = NULL;
    }
}

int peers_leave(void **state)
{
    for (; peer_count > 0; peer_count--)
        peer_close(peers[peer_count - 1].socket, true);
    return processes_leave(state);
}

const char *peer_endpoint(void *peer)
{
    static char endpoint[256];
    size_t bytes = sizeof(endpoint);
    assert_int_equal(zmq_getsockopt(peer, ZMQ_LAST_ENDPOINT, endpoint, &bytes), 0);
    return endpoint;
}

const char *daemon_endpoint(struct process *daemon)
{
    static const char words[] = "is bound to ";
    static char endpoint[256];
    await_ready(daemon);
    check_contains(errors_of(daemon), words);
    const char *at = strstr(errors_of(daemon), words) + strlen(words);
    return text_format(endpoint, sizeof(endpoint), "%.*s", (int)strcspn(at, "\n"), at);
}

/* The caller frees it. */
static uint8_t *make_part(uint64_t number, size_t index, size_t bytes)
{
    uint64_t *words = malloc(bytes + sizeof(*words));
    assert_non_null(words);
    for (size_t i = 0; i <= bytes / sizeof(*words); i++)
        words[i] = number + (i + index * 977) * 0x9e3779b97f4a7c15;
    return (uint8_t *)words;
}

bool peer_try_send(void *peer, uint64_t number, struct layout layout, int flags)
{
    bool is_sent = true;
    for (size_t i = 0; is_sent && i < layout.count; i++) {
        uint8_t *part = make_part(number, i, layout.bytes[i]);
        is_sent = zmq_send(peer, part, layout.bytes[i],
                           flags | (i + 1 < layout.count ? ZMQ_SNDMORE : 0)) >= 0;
        free(part);
    }
    return is_sent;
}

void peer_send(void *peer, uint64_t first, uint64_t end, struct layout layout)
{
    for (uint64_t number = first; number < end; number++)
        assert_true(peer_try_send(peer, number, layout, 0));
}

static void check_part(zmq_msg_t *part, uint64_t number, size_t index, struct layout layout)
{
    size_t bytes = layout.bytes[index];
    assert_int_equal(zmq_msg_size(part), bytes);
    assert_int_equal(zmq_msg_more(part), index + 1 < layout.count);
    uint8_t *expected = make_part(number, index, bytes);
    bool is_equal = memcmp(zmq_msg_data(part), expected, bytes) == 0;
    free(expected);
    zmq_msg_close(part);
    if (!is_equal)
        fail_with("part %zu of message %" PRIu64 " differs", index, number);
}

static void receive(void *peer, zmq_msg_t *part)
{
    zmq_msg_init(part);
    assert_true(zmq_msg_recv(part, peer, 0) >= 0);
}

void peer_expect(void *peer, uint64_t first, uint64_t end, struct layout layout)
{
    zmq_msg_t part;
    for (uint64_t number = first; number < end; number++) {
        for (size_t i = 0; i < layout.count; i++) {
            receive(peer, &part);
            check_part(&part, number, i, layout);
        }
    }
}

uint64_t peer_take(void *peer, size_t bytes)
{
    zmq_msg_t part;
    uint64_t number = 0;
    receive(peer, &part);
    assert_int_equal(zmq_msg_size(&part), bytes);
    memcpy(&number, zmq_msg_data(&part), sizeof(number));
    check_part(&part, number, 0, ONE_PART(bytes));
    return number;
}

struct process *serve(const char *settings)
{
    struct process *broker = start_broker(settings);
    text_format(broker_address, sizeof(broker_address), "%s", address_of(broker));
    return broker;
}

struct process *start_daemon(const char *name, const char *operand, const char *settings)
{
    struct process *daemon = spawn("%s %s %s %s", name, operand, broker_address, settings);
    await_ready(daemon);
    return daemon;
}

void end_stream(void)
{
    run(0, "weir stream end %s", broker_address);
}

uint64_t peak_memory_of(const struct process *process)
{
    char line[256];
    uint64_t bytes = 0;
    FILE *status = fopen(text_format(line, sizeof(line), "/proc/%d/status", process->pid), "re");
    assert_non_null(status);
    while (fgets(line, sizeof(line), status) != NULL)
        if (strncmp(line, "VmHWM:", 6) == 0)
            bytes = strtoull(line + 6, NULL, 10) * KIB;
    fclose(status);
    assert_true(bytes > 0);
    return bytes;
}
