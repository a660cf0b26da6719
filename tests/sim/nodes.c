/* Starts, stops and checks the roles, as each daemon's main() would. */
#include <stdio.h>

#include "base/diag.h"
#include "daemon/allocate.h"
#include "sim/sim.h"
#include "stats/view.h"

/* Small enough for a short stream to fill several segments. */
#define BASE_SETTINGS                                                       \
    "sender_to_broker.message_size=10000 pipeline.total_data_bytes=600001 " \
    "broker.segment_size=128KiB"

static char messages[256 * KIB];
static const struct sim *current;

static void keep_message(struct diag_sink *sink, enum diag_level level, const char *line)
{
    static const char *const programs[] = { "srcd", "brokerd", "sinkd" };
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

struct sim *sim_create(uint64_t seed, const char *format, ...)
{
    struct sim *sim = allocate(1, sizeof(*sim));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sim->settings, sizeof(sim->settings), format, arguments);
    va_end(arguments);
    sim->seed = sim->random = seed;
    sim->now_ns = SECOND;
    sim->rail_count = 1;
    list_init(&sim->channels);
    list_init(&sim->events);
    list_init(&sim->listeners);
    list_init(&sim->exposures);
    sim_disk_init(&sim->disk);
    messages[0] = '\0';
    current = sim;
    static struct diag_sink sink = { keep_message };
    diag_set_sink(&sink);
    return sim;
}

static void configure(struct sim_node *node, const char *settings)
{
    char text[2048];
    char *rest =
        text_format(text, sizeof(text), BASE_SETTINGS " %s %s", node->sim->settings, settings);
    struct error err;
    conf_init(&node->conf);
    for (const char *word = NULL; (word = strsep(&rest, " ")) != NULL;)
        if (word[0] != '\0')
            check_ok(conf_assign(&node->conf, word, &err), &err);
    check_ok(conf_finish(&node->conf, &err), &err);
    node->conf.pipeline.key.is_set = node->sim->has_key;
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
    struct sim_node *node = OWNER_OF(host, struct sim_node, host);
    node->is_done = true;
    node->exit_status = exit_status;
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    struct broker *broker = listener->owner;
    homes_expect(broker->setup.homes, arrival_stream_hash(arrival), (const bool[]){ true });
    broker_receive(broker, arrival);
}

static void start_broker(struct sim_node *node, const struct address_list *rails)
{
    struct sim *sim = node->sim;
    struct error err;
    uint64_t limit_bytes =
        node->conf.broker.memory_limit != 0 ? node->conf.broker.memory_limit : GIB;
    node->budget = (struct budget){ "memory", "broker.memory_limit", limit_bytes, 0 };
    node->locked = (struct budget){ "locked memory", "the limit", UINT64_MAX, 0 };
    sim_mount_init(&node->mount, sim, node);
    if (conf_persists(&node->conf.broker))
        sim_mount_lock(&node->mount);
    homes_init(&node->homes, 1);
    sim->broker = node;
    node->instance = broker_start(
        &(struct broker_setup){ &node->host, &node->mount.disk, &node->budget, &node->locked,
                                .homes = &node->homes, .lock_file = node->mount.lock_file });
    for (unsigned i = 0; i < rails->count; i++) {
        check_ok(sim_transport.listen(&node->listeners[i], &node->core, &rails->items[i], &err),
                 &err);
        node->listeners[i]->on_arrival = on_arrival;
        node->listeners[i]->owner = node->instance;
    }
}

static void list_rails(const struct sim *sim, struct address_list *rails)
{
    struct error err;
    for (rails->count = 0; rails->count < sim->rail_count; rails->count++) {
        char text[32];
        text_format(text, sizeof(text), "sim://127.0.0.%u:7470", rails->count + 1);
        check_ok(address_parse(&rails->items[rails->count], text, "", &err), &err);
        check_ok(address_resolve_numeric(&rails->items[rails->count], &err), &err);
    }
}

struct sim_node *sim_start(struct sim *sim, enum sim_role role, const char *settings)
{
    assert_true(sim->node_count < SIM_NODES_MAX);
    struct sim_node *node = &sim->nodes[sim->node_count++];
    struct rail_plan broker = { .transport = &sim_transport };
    struct sender *sender = NULL;
    struct error err;
    node->sim = sim;
    node->role = role;
    node->host =
        (struct role_host){ &node->core, &node->conf, NULL, find_transport, on_done, 0, false };
    sim_init_core(node);
    configure(node, settings);
    sim_init_payload(node);
    check_ok(stats_create(&node->host.stats, NULL, (enum role)role, &err), &err);
    list_rails(sim, &broker.remotes);

    if (role == SIM_BROKER) {
        start_broker(node, &broker.remotes);
    } else if (role == SIM_RECEIVER) {
        node->instance =
            receiver_start(&(struct receiver_setup){ &node->host, &node->output, broker });
        sim->receiver = node;
    } else {
        struct sender_setup setup = { .host = &node->host,
                                      .input = &node->input,
                                      .broker = broker };
        for (unsigned i = 0; sim->rail_count > 1 && i < sim->rail_count; i++) {
            setup.direct_addresses.items[setup.direct_addresses.count++] =
                (struct endpoint){ &sim_transport, broker.remotes.items[i] };
            address_set_port(&setup.direct_addresses.items[i].address, 0);
        }
        check_ok(sender_start(&sender, &setup, &err), &err);
        node->instance = sender;
        sim->sender = node;
    }
    return node;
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
    if (node->role == SIM_SENDER) {
        sender_stop(node->instance);
    } else if (node->role == SIM_RECEIVER) {
        receiver_stop(node->instance);
    } else {
        for (unsigned i = 0; i < SIM_RAILS_MAX && node->listeners[i] != NULL; i++)
            sim_transport.unlisten(node->listeners[i]);
        broker_stop(node->instance);
    }
}

void sim_stop(struct sim_node *node)
{
    sim_signal(node);
    sim_run_until_done(node->sim, node);
}

void sim_crash(struct sim_node *node, enum sim_crash crash)
{
    note(node, crash == CRASH_KILL ? "(killed)" : "(lost power)");
    if (node->role == SIM_BROKER)
        sim_disk_crash(node, crash);
    if (node->role == SIM_RECEIVER)
        sim_output_crash(node, crash);
    node->is_dead = true;
    node->holds = HOLD_NOTHING;
    node->sim->promises.is_stale = true;
    sim_network_crash(node, crash);
    sim_signal(node);
}

void sim_expect_exit(struct sim_node *node, int status)
{
    struct sim *sim = node->sim;
    sim_run_until_done(sim, node);
    bool is_short =
        node->role == SIM_RECEIVER && node->output_bytes != node->conf.pipeline.total_data_bytes;
    if (node->exit_status != status || (status == 0 && is_short))
        sim_fail(sim, "node %td has exit status %d where %d was due, after %" PRIu64 " bytes",
                 node - sim->nodes, node->exit_status, status, node->output_bytes);
}

void sim_finish_pipeline(struct sim *sim)
{
    uint64_t total = sim->sender->conf.pipeline.total_data_bytes;
    sim_expect_exit(sim->sender, 0);
    /* The sender's exit is a promise, so this is checked before anything else may happen. */
    if (conf_persists(&sim->broker->conf.broker)) {
        const struct survivor survivor = sim_disk_survivor(sim);
        if (survivor.end.offset != total || !survivor.has_ended)
            sim_fail(sim, "the sender exited 0 before all was durable");
    } else {
        assert_int_equal(sim->receiver->output_bytes, total);
    }
    sim_expect_exit(sim->receiver, 0);
}

uint64_t sim_counter(const struct sim_node *node, enum counter counter)
{
    return stats_total(stats_file(node->host.stats), counter);
}

static void destroy_node(struct sim_node *node)
{
    if (node->role == SIM_SENDER)
        sender_destroy(node->instance);
    else if (node->role == SIM_RECEIVER)
        receiver_destroy(node->instance);
    else
        broker_destroy(node->instance);
    if (node->role == SIM_BROKER && conf_persists(&node->conf.broker))
        node->mount.disk.ops->close(&node->mount.disk, node->mount.lock_file);
    assert_true(list_is_empty(&node->core.timers));
    assert_int_equal(node->exposures.now, 0);
    assert_int_equal(atomic_load(&node->budget.used_bytes) + atomic_load(&node->locked.used_bytes),
                     0);
    stats_destroy(node->host.stats);
    conf_destroy(&node->conf);
}

void sim_destroy(struct sim *sim)
{
    sim->after_step = NULL;
    sim->disk.fatal_call = 0;
    for (unsigned i = 0; i < sim->node_count; i++)
        sim->nodes[i].holds = HOLD_NOTHING;
    for (unsigned i = 0; i < sim->node_count; i++)
        sim_stop(&sim->nodes[i]);
    sim_run_for(sim, SECOND);
    assert_true(list_is_empty(&sim->events) && list_is_empty(&sim->listeners));
    for (unsigned i = 0; i < sim->node_count; i++)
        destroy_node(&sim->nodes[i]);
    sim_disk_destroy(&sim->disk);
    free(sim);
}
