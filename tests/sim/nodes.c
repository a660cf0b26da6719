/* Starts, stops and checks the roles, as each daemon's main() would. */
#include <malloc.h>
#include <stdio.h>

#include "base/diag.h"
#include "daemon/allocate.h"
#include "daemon/client_role.h"
#include "sim/cluster.h"
#include "stats/view.h"

/* Small enough for a short stream to fill several segments. */
#define BASE_SETTINGS                                                       \
    "sender_to_broker.message_size=10000 pipeline.total_data_bytes=600001 " \
    "broker.segment_size=128KiB"
#define STREAM_SPACING_BYTES (1024 * GIB)

static char messages[256 * KIB];
static const struct sim *current;

static void keep_message(struct diag_sink *sink, enum diag_level level, const char *line)
{
    static const char *const programs[] = { "srcd", "brokerd", "sinkd", "weir" };
    const struct sim_node *node = current->running;
    if (node != NULL && !node->is_dead)
        text_append(messages, sizeof(messages), "%" PRIu64 "us %s[%td]: %s\n",
                    current->now_ns / MICROSECOND, programs[node->role], node - current->nodes,
                    line);
}

static void note(const struct sim_node *node, const char *news)
{
    const struct sim_node *running = node->sim->running;
    node->sim->running = node;
    keep_message(NULL, DIAG_INFO, news);
    node->sim->running = running;
}

void sim_note(struct sim *sim, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_append(messages, sizeof(messages), "%" PRIu64 "us: %s\n", sim->now_ns / MICROSECOND, text);
}

void sim_fail(const struct sim *sim, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fputs(messages, stderr);
    fail_with("seed %" PRIu64 ": %s, with %s", sim->seed, text, sim->settings);
}

const char *sim_messages(void)
{
    return messages;
}

bool sim_has_said(const struct sim_node *node, const char *text)
{
    char label[16];
    text_format(label, sizeof(label), "[%td]: ", node - node->sim->nodes);
    for (const char *line = messages; (line = strstr(line, label)) != NULL; line++)
        if (memmem(line, strcspn(line, "\n"), text, strlen(text)) != NULL)
            return true;
    return false;
}

struct sim_server *sim_add_server(struct sim *sim)
{
    assert_true(sim->server_count < SIM_SERVERS_MAX);
    struct sim_server *server = &sim->servers[sim->server_count++];
    server->sim = sim;
    server->core_count = 1;
    sim_disk_init(&server->disk, sim);
    return server;
}

struct sim_stream *sim_stream_named(struct sim *sim, const char *name)
{
    for (unsigned i = 0; i < sim->stream_count; i++)
        if (strcmp(sim->streams[i].name, name) == 0)
            return &sim->streams[i];
    assert_true(sim->stream_count < SIM_STREAMS_MAX);
    struct sim_stream *stream = &sim->streams[sim->stream_count];
    text_format(stream->name, sizeof(stream->name), "%s", name);
    stream->generator_offset = sim->stream_count++ * STREAM_SPACING_BYTES;
    for (unsigned i = 0; i < SIM_SERVERS_MAX; i++)
        stream->logs[i] = (struct sim_log){ .server = &sim->servers[i], .stream = stream };
    return stream;
}

struct sim *sim_create(uint64_t seed, const char *format, ...)
{
    /* Pools come and go all the time, and to fault in fresh pages for each is slow. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    struct sim *sim = allocate(1, sizeof(*sim));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sim->settings, sizeof(sim->settings), format, arguments);
    va_end(arguments);
    sim->seed = sim->random = seed;
    sim->now_ns = SECOND;
    sim->rail_count = 1;
    sim_allow_maps(false);
    list_init(&sim->channels);
    list_init(&sim->events);
    list_init(&sim->listeners);
    list_init(&sim->exposures);
    sim->disk = &sim_add_server(sim)->disk;
    messages[0] = '\0';
    current = sim;
    static struct diag_sink sink = { keep_message };
    diag_set_sink(&sink);
    return sim;
}

static void configure(struct sim_node *node, const char *settings)
{
    char text[2048];
    char *rest = text_format(text, sizeof(text), BASE_SETTINGS " %s", node->sim->settings);
    struct error err;
    if (node->sim->etcd != NULL && node->role == SIM_BROKER)
        text_append(text, sizeof(text), " broker.name=b%td", node->server - node->sim->servers);
    text_append(text, sizeof(text), " %s", settings);
    conf_init(&node->conf);
    for (const char *word = NULL; (word = strsep(&rest, " ")) != NULL;)
        if (word[0] != '\0')
            check_ok(conf_assign(&node->conf, word, &err), &err);
    check_ok(conf_finish(&node->conf, &err), &err);
    if (node->sim->has_key)
        check_ok(conf_set_keys(&node->conf, &(struct key_set){ { { .is_set = true } }, 1 }, &err),
                 &err);
    if (node->sim->etcd != NULL && node->role == SIM_BROKER)
        settings =
            text_format(text, sizeof(text), "(starts as %s) %s", node->conf.broker.name, settings);
    note(node, settings);
}

static int find_transport(const char *scheme, const struct transport **out, struct error *err)
{
    assert_string_equal(scheme, sim_transport.scheme);
    *out = &sim_transport;
    return 0;
}

static void on_done(struct role_host *host, int exit_status)
{
    struct sim_node *node = sim_node_of(host->core);
    sim_core_of(host->core)->is_done = node->is_done = true;
    for (unsigned i = 0; i < node->core_count; i++)
        node->is_done &= node->cores[i].is_done;
    if (node->exit_status == 0)
        node->exit_status = exit_status;
}

static void add_cores(struct sim_node *node, unsigned count)
{
    assert_in_range(count, 1, SIM_CORES_MAX);
    node->cores = allocate(count, sizeof(*node->cores));
    node->core_count = count;
    for (struct sim_core *core = node->cores; core < node->cores + count; core++) {
        core->node = node;
        core->host = (struct role_host){ .core = &core->core,
                                         .conf = &node->conf,
                                         .stats = node->stats,
                                         .find_transport = find_transport,
                                         .on_done = on_done };
        sim_init_core(core);
    }
}

static void list_rails(const struct sim_server *server, struct address_list *rails)
{
    struct error err;
    for (rails->count = 0; rails->count < server->sim->rail_count; rails->count++) {
        char text[32];
        text_format(text, sizeof(text), "sim://127.0.%td.%u:7470", server - server->sim->servers,
                    rails->count + 1);
        check_ok(address_parse(&rails->items[rails->count], text, "", &err), &err);
        check_ok(address_resolve_numeric(&rails->items[rails->count], &err), &err);
    }
}

static void start_sender(struct sim_node *node, const struct destination *broker)
{
    struct sender_setup setup = { .host = client_role_host(&node->cores->host),
                                  .input = &node->input,
                                  .broker = *broker };
    struct sender *sender = NULL;
    struct error err;
    const struct address_list *rails = &broker->plan.remotes;
    for (unsigned i = 0; rails->count > 1 && i < rails->count; i++) {
        setup.direct_addresses.items[setup.direct_addresses.count++] =
            (struct endpoint){ &sim_transport, rails->items[i] };
        address_set_port(&setup.direct_addresses.items[i].address, 0);
    }
    check_ok(sender_start(&sender, &setup, &err), &err);
    node->cores->instance = sender;
}

static void start_receiver(struct sim_node *node, const struct destination *broker)
{
    const struct receiver_setup setup = { .host = client_role_host(&node->cores->host),
                                          .output = &node->output,
                                          .broker = *broker };
    struct receiver *receiver = NULL;
    struct error err;
    check_ok(receiver_start(&receiver, &setup, &err), &err);
    node->cores->instance = receiver;
}

struct sim_node *sim_start_at(struct sim_server *server, enum sim_role role, const char *settings)
{
    static const unsigned client_places[] = { [SIM_SENDER] = PLACE_SENDERS,
                                              [SIM_RECEIVER] = PLACE_RECEIVERS,
                                              [SIM_OPERATOR] = PLACE_OPERATORS };
    struct sim *sim = server->sim;
    if (sim->node_count == SIM_NODES_MAX)
        sim_fail(sim, "too many nodes were started");
    struct sim_node *node = &sim->nodes[sim->node_count++];
    struct destination broker = { .plan.transport = &sim_transport };
    struct error err;
    node->sim = sim;
    node->server = server;
    node->role = role;
    node->place = role == SIM_BROKER ? sim_place_of(server) : client_places[role];
    configure(node, settings);
    check_ok(stats_create(&node->stats, NULL,
                          (enum role)(role == SIM_OPERATOR ? SIM_RECEIVER : role), &err),
             &err);
    add_cores(node, role == SIM_BROKER ? server->core_count : 1);
    list_rails(server, &broker.plan.remotes);
    if (role == SIM_BROKER) {
        sim_broker_start(node, &broker.plan.remotes);
        return sim->broker = server->broker = node;
    }
    if (sim->etcd != NULL && node->conf.cluster.etcd[0] != '\0')
        sim_add_seeds(server, &broker);
    if (role == SIM_OPERATOR) {
        sim_operator_start(node, &broker);
        return node;
    }
    node->stream = sim_stream_named(sim, node->conf.pipeline.stream);
    sim_init_payload(node);
    if (role == SIM_SENDER) {
        start_sender(node, &broker);
        return sim->sender = node->stream->sender = node;
    }
    start_receiver(node, &broker);
    return sim->receiver = node;
}

struct sim_node *sim_start(struct sim *sim, enum sim_role role, const char *settings)
{
    return sim_start_at(sim->servers, role, settings);
}

void sim_start_pipeline(struct sim *sim)
{
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_RECEIVER, "");
    sim_run_for(sim, 100 * MILLISECOND);
    sim_start(sim, SIM_SENDER, "");
}

void sim_signal(struct sim_node *node)
{
    if (node->is_done || node->is_stopped)
        return;
    node->is_stopped = true;
    note(node, "(stopped)");
    if (node->role == SIM_SENDER)
        sender_stop(node->cores->instance);
    else if (node->role == SIM_RECEIVER)
        receiver_stop(node->cores->instance);
    else if (node->role == SIM_OPERATOR)
        sim_operator_stop(node);
    else
        sim_broker_stop(node);
}

void sim_stop(struct sim_node *node)
{
    sim_signal(node);
    sim_run_until_done(node->sim, node);
}

static void release(struct sim_node *node)
{
    node->holds = HOLD_NOTHING;
    for (unsigned i = 0; i < node->core_count; i++)
        node->cores[i].is_paused = false;
}

void sim_crash(struct sim_node *node, enum sim_crash crash)
{
    note(node, crash == CRASH_KILL ? "(killed)" : "(lost power)");
    if (node->role == SIM_BROKER)
        sim_disk_crash(node, crash);
    if (node->role == SIM_RECEIVER)
        sim_output_crash(node, crash);
    node->is_dead = true;
    release(node);
    sim_doubt_promises(node->sim);
    sim_network_crash(node, crash);
    sim_signal(node);
}

void sim_expect_exit(struct sim_node *node, int status)
{
    struct sim *sim = node->sim;
    sim_run_until_done(sim, node);
    bool is_short = node->role == SIM_RECEIVER && !conf_is_member(&node->conf.receiver) &&
                    node->output_bytes != node->conf.pipeline.total_data_bytes;
    if (node->exit_status != status || (status == 0 && is_short))
        sim_fail(sim, "node %td has exit status %d where %d was due, after %" PRIu64 " bytes",
                 node - sim->nodes, node->exit_status, status, node->output_bytes);
}

void sim_finish_stream(struct sim_node *sender, struct sim_node *receiver)
{
    uint64_t total = sender->conf.pipeline.total_data_bytes;
    sim_expect_exit(sender, 0);
    /* The sender's exit is a promise, so this is checked before anything else may happen. */
    if (stream_record_is_live(&sender->stream->promise.record)) {
        if (!sender->stream->promise.has_end)
            sim_fail(sender->sim, "the sender exited 0 before its end was called durable");
    } else if (conf_persists(&sender->server->broker->conf.broker)) {
        const struct survivor survivor =
            sim_log_survivor(sim_log_of(sender->stream, sender->server));
        if (survivor.end.offset != total || !survivor.has_ended)
            sim_fail(sender->sim, "the sender exited 0 before all was durable");
    } else {
        assert_int_equal(receiver->output_bytes, total);
    }
    sim_expect_exit(receiver, 0);
}

void sim_finish_pipeline(struct sim *sim)
{
    sim_finish_stream(sim->sender, sim->receiver);
}

uint64_t sim_counter(const struct sim_node *node, enum counter counter)
{
    return stats_total(stats_file(node->stats), counter);
}

static void destroy_node(struct sim_node *node)
{
    if (node->role == SIM_SENDER)
        sender_destroy(node->cores->instance);
    else if (node->role == SIM_RECEIVER)
        receiver_destroy(node->cores->instance);
    else if (node->role == SIM_OPERATOR)
        sim_operator_destroy(node);
    else
        sim_broker_destroy(node);
    for (unsigned i = 0; i < node->core_count; i++)
        assert_true(list_is_empty(&node->cores[i].core.timers));
    assert_int_equal(node->exposures.now, 0);
    stats_destroy(node->stats);
    free(node->cores);
    conf_destroy(&node->conf);
}

void sim_destroy(struct sim *sim)
{
    sim->after_step = NULL;
    for (unsigned i = 0; i < sim->server_count; i++)
        sim->servers[i].disk.fatal_call = 0;
    for (unsigned i = 0; i < sim->node_count; i++)
        release(&sim->nodes[i]);
    sim_heal(sim);
    for (unsigned i = 0; i < sim->node_count && sim->etcd != NULL; i++)
        sim_signal(&sim->nodes[i]); /* or each broker would take over from the last */
    for (unsigned i = 0; i < sim->node_count; i++)
        sim_stop(&sim->nodes[i]);
    if (sim->etcd != NULL)
        sim_etcd_shut_down(sim);
    sim_run_for(sim, SECOND);
    assert_true(list_is_empty(&sim->events) && list_is_empty(&sim->listeners));
    for (unsigned i = 0; i < sim->node_count; i++)
        destroy_node(&sim->nodes[i]);
    for (unsigned i = 0; i < sim->server_count; i++)
        sim_disk_destroy(&sim->servers[i].disk);
    if (sim->etcd != NULL)
        sim_destroy_cluster(sim);
    assert_true(!sim_transport.exposes_foreign || sim_maps_are_gone());
    free(sim);
}
