/* A run with replicas gives its brokers an etcd, names and a prefix, and waits until they agree. */
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "conf/cluster.h"
#include "weir/run/internal.h"

#define PATIENCE_NS (60 * SECOND)
#define POLL_MS 10
#define ETCD_POLL_MS 50 /* each look costs etcd a new connection */
#define PREFIX_DIGITS 12

static struct host *host_of_broker(const struct run *run, size_t broker)
{
    return &run->hosts->items[run->record.layout.instances[broker].host];
}

static void choose_for_brokers(struct run *run, const char *key, const char *value)
{
    for (size_t i = 0; i < run->record.layout.brokers; i++)
        run_choose_own(run, i, key, value);
}

/* It lies beside cluster.prefix, and not under it, where a cluster may be watching. */
static int choose_prefix(struct run *run)
{
    const char *given = run->conf->cluster.prefix;
    char digits[KEY_DIGITS + 1];
    char prefix[2 * ETCD_PREFIX_BYTES];
    if (key_invent(digits, &run->error) < 0)
        return error_code(&run->error);
    text_format(prefix, sizeof(prefix), "%.*s-run-%.*s/", (int)strlen(given) - 1, given,
                PREFIX_DIGITS, digits);
    if (etcd_check_prefix(prefix, &run->error) < 0)
        return conf_blame(run->conf, "cluster.prefix", &run->error);
    choose_for_brokers(run, "cluster.prefix", prefix);
    return 0;
}

/* It runs beside the first broker, and faces a network only if another broker has to reach it. */
static int start_etcd(struct run *run)
{
    struct host *first = host_of_broker(run, 0);
    const char *address = "127.0.0.1";
    for (size_t i = 1; i < run->record.layout.brokers; i++)
        address = host_of_broker(run, i) != first ? first->address : address;
    first->request = json_pack("{ss ss ss}", "op", "start_etcd", "host", address, "parent",
                               run->conf->broker.log_dir);
    if (hosts_ask(run->hosts, &run->error) < 0)
        return error_code(&run->error);
    choose_for_brokers(run, "cluster.etcd", json_find_text(first->reply, "url"));
    for (size_t i = 1; i < run->record.layout.brokers; i++) {
        struct host *host = host_of_broker(run, i);
        if (host != first && host->request == NULL)
            host->request = json_pack("{ss sO?}", "op", "trust_etcd", "credentials",
                                      json_find(first->reply, "credentials"));
    }
    return hosts_ask(run->hosts, &run->error);
}

int run_prepare_cluster(struct run *run)
{
    char name[NAME_BYTES];
    for (size_t i = 0; i < run->record.layout.brokers; i++)
        run_choose_own(run, i, "broker.name", text_format(name, sizeof(name), "broker-%zu", i));
    if (choose_prefix(run) < 0 || (!conf_has_etcd(run->conf) && start_etcd(run) < 0))
        return error_code(&run->error);
    return run_ask_about(run, "claim", ROLE_BIT(ROLE_BROKER), true);
}

static int count_registered(struct run *run, uint64_t *count)
{
    struct host *first = host_of_broker(run, 0);
    first->request = json_pack("{ss}", "op", "count_brokers");
    if (hosts_ask(run->hosts, &run->error) < 0)
        return error_code(&run->error);
    *count = json_find_count(first->reply, "registered");
    return 0;
}

int run_await_registration(struct run *run)
{
    uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    size_t brokers = run->record.layout.brokers;
    for (uint64_t count = 0; count_registered(run, &count) == 0;) {
        if (count >= brokers)
            return 0;
        const char *trouble = json_find_text(host_of_broker(run, 0)->reply, "trouble");
        if (clock_now_ns() > deadline_ns && trouble[0] != '\0')
            return error_set(&run->error, -ETIMEDOUT, "%s", trouble);
        if (clock_now_ns() > deadline_ns)
            return error_set(&run->error, -ETIMEDOUT,
                             "only %" PRIu64 " of %zu brokers have registered in etcd after %s; "
                             "check that it takes writes, and has space",
                             count, brokers, format_duration(PATIENCE_NS).text);
        if (run_poll(run, ETCD_POLL_MS, true) < 0)
            break;
    }
    return error_code(&run->error);
}

void run_point_at_cluster(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    char list[ADDRESSES_MAX * ADDRESS_TEXT_BYTES] = "";
    for (size_t i = 0; i < min_u64(layout->brokers, ADDRESSES_MAX); i++) {
        const char *rails = record_own_setting(&run->record, i, "broker.address");
        text_append(list, sizeof(list), "%s%.*s", i > 0 ? "," : "", (int)strcspn(rails, ","),
                    rails);
    }
    for (size_t i = layout->brokers; i < layout->count; i++)
        run_choose_own(run, i, "cluster.brokers", list);
}

int run_await_replicas(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
    while (record_total(&run->record, ROLE_BROKER, COUNTER_in_sync_replicas) <
           layout->streams * layout->replicas) {
        if (clock_now_ns() > deadline_ns)
            return error_set(&run->error, -ETIMEDOUT,
                             "the streams lack replicas after %s; check that the brokers can "
                             "reach one another",
                             format_duration(PATIENCE_NS).text);
        if (run_poll(run, POLL_MS, false) < 0)
            return error_code(&run->error);
    }
    return 0;
}

int run_check_cluster(struct run *run)
{
    const enum stall causes[] = { STALL_REPLICAS, STALL_ETCD, STALL_NO_PRIMARY };
    enum stall cause = STALL_NONE;
    for (size_t i = 0; i < run->record.layout.brokers; i++)
        for (size_t k = 0;
             !run_has_lost(run, i) && run_stall_of(run, i) != NULL && k < COUNT_OF(causes); k++)
            if (strcmp(run_stall_of(run, i), stall_defs[causes[k]].name) == 0)
                cause = causes[k];
    if (cause == STALL_NONE || run->stalled_ns == 0)
        run->stalled_ns = cause == STALL_NONE ? 0 : clock_now_ns();
    if (cause == STALL_NONE || clock_now_ns() - run->stalled_ns < PATIENCE_NS)
        return 0;
    return error_set(&run->error, -ETIMEDOUT,
                     "a stream has been %s for %s; check that the brokers can reach etcd and one "
                     "another",
                     stall_defs[cause].meaning, format_duration(PATIENCE_NS).text);
}
