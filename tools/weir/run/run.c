#include "weir/run/run.h"

#include <stdlib.h>
#include <string.h>

#include "conf/workload.h"
#include "weir/control/interrupt.h"
#include "weir/hosts/clocks.h"
#include "weir/run/mix.h"
#include "weir/run/replication.h"

#define START_DELAY_NS (100 * MILLISECOND)
#define START_MARGIN_NS (10 * MILLISECOND)
#define START_NOTICE_NS (900 * MILLISECOND) /* an agent waits at most a second */

static uint64_t starting_poll_ms(const struct run *run)
{
    return min_u64(run->record.layout.streams * run->hosts->count, 50);
}

static uint64_t running_poll_ms(const struct run *run)
{
    return run->hosts->is_cluster ? 250 : 100;
}

static bool is_ready(const struct record *record, size_t instance)
{
    enum role role = record->layout.instances[instance].role;
    if (role == ROLE_BROKER)
        return json_is_true(json_find(record_daemon(record, instance), "ready"));
    return record_counter(record, instance, role == ROLE_SENDER ? COUNTER_held : COUNTER_links) > 0;
}

static int start_and_await(struct run *run, enum role role)
{
    const struct layout *layout = &run->record.layout;
    if ((run->hosts->is_cluster && role != ROLE_BROKER &&
         run_ask_about(run, "examine", ROLE_BIT(role), true) < 0) ||
        run_ask_about(run, "start", ROLE_BIT(role), false) < 0) {
        run->is_usage_error = true;
        return error_code(&run->error);
    }
    for (size_t i = 0; i < layout->count; i++)
        while (layout->instances[i].role == role && !is_ready(&run->record, i))
            if (run_poll(run, starting_poll_ms(run), role == ROLE_BROKER) < 0)
                return error_code(&run->error);
    return 0;
}

/* They have the real ports, and for a bare "ofi" the provider. */
static int point_at_brokers(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    const char *address = "";
    char scheme[SCHEME_BYTES];
    for (size_t i = layout->count; i-- > 0;) {
        size_t broker =
            i < layout->brokers ? i : layout_broker(layout, layout->instances[i].stream);
        address = record_fact(&run->record, broker, FACT_address);
        address = address != NULL ? address : "";
        run_choose_own(run, i, "broker.address", address);
    }
    if (layout->replicas > 0)
        run_point_at_cluster(run);
    text_format(scheme, sizeof(scheme), "%.*s", (int)strcspn(address, ":"), address);
    return run_choose(run, "broker.address", address) < 0
               ? error_code(&run->error)
               : run_choose(run, "pipeline.network_protocol", scheme);
}

static uint64_t start_delay_ns(const struct run *run)
{
    const struct hosts *hosts = run->hosts;
    uint64_t trips_ns = 0;
    if (run->plan->start_delay_ns == START_DELAY_DEFAULT)
        return hosts->is_cluster ? START_DELAY_NS : 0;
    if (run->plan->start_delay_ns != START_DELAY_AUTO)
        return run->plan->start_delay_ns;
    /* Enough to tell the hosts one after another, though they are told at once. */
    for (size_t i = 0; i < hosts->count; i++)
        trips_ns += 2 * hosts->items[i].clock_error_ns;
    return START_MARGIN_NS + 2 * trips_ns;
}

static int release_senders(struct run *run)
{
    uint64_t at_ns = hosts_now_ns(run->hosts) + start_delay_ns(run);
    while (hosts_now_ns(run->hosts) + START_NOTICE_NS < at_ns)
        if (run_poll(run, running_poll_ms(run), false) < 0)
            return error_code(&run->error);
    if (run->record.layout.replicas > 0)
        run->spare_brokers = run->conf->cluster.replicas - run->conf->cluster.min_replicas;
    return hosts_ask_all(run->hosts, json_pack("{ss so}", "op", "go", "at_ns", json_count(at_ns)),
                         &run->error);
}

static void note_progress(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    const char *stall = NULL;
    uint64_t total_bytes = 0;
    record_progress(&run->record);
    for (size_t i = 0; i < layout->count; i++) {
        const struct instance *instance = &layout->instances[i];
        if (instance->role == ROLE_RECEIVER)
            total_bytes = clock_after(total_bytes, run->stream_bytes[instance->stream]);
        if (instance->role == ROLE_SENDER && stall == NULL)
            stall = run_stall_of(run, i);
    }
    if (run->plan->on_progress != NULL)
        run->plan->on_progress(record_total(&run->record, ROLE_RECEIVER, COUNTER_bytes_delivered),
                               total_bytes, stall);
}

/* Gives FOREVER if there is no warm-up to wait for, or it has yet to start. */
static uint64_t time_until_warm(const struct run *run)
{
    uint64_t start_ns = record_start_ns(&run->record);
    uint64_t now_ns = run->record.latest.now_ns;
    if (run->plan->warmup_ns == 0 || run->record.warm.daemons != NULL || start_ns == 0)
        return FOREVER;
    return max_u64(clock_after(start_ns, run->plan->warmup_ns), now_ns) - now_ns;
}

static bool is_sending(const struct record *record)
{
    for (size_t i = 0; i < record->layout.streams; i++)
        if (record_counter(record, layout_sender(&record->layout, i), COUNTER_finished_at_ns) == 0)
            return true;
    return false;
}

/* A paced sender may outlast the warm-up with no batch left to fall due. */
static bool has_moved_since_warm(const struct record *record)
{
    struct record then = *record;
    then.latest = record->warm;
    return record->warm.daemons != NULL &&
           record_total(&then, ROLE_RECEIVER, COUNTER_bytes_delivered) <
               record_total(record, ROLE_RECEIVER, COUNTER_bytes_delivered);
}

static int watch(struct run *run)
{
    struct record *record = &run->record;
    while (record_is_running(record)) {
        uint64_t wait_ms = divide_up(time_until_warm(run), MILLISECOND);
        bool is_due = wait_ms <= running_poll_ms(run);
        if (run_poll(run, min_u64(wait_ms, running_poll_ms(run)), is_due) < 0)
            return error_code(&run->error);
        if (is_due && time_until_warm(run) == 0 && is_sending(record))
            record->warm =
                (struct poll){ json_incref(record->latest.daemons), record->latest.now_ns,
                               json_incref(record->latest.quotas), NULL };
        note_progress(run);
    }
    if (run->plan->warmup_ns > 0 && !has_moved_since_warm(record))
        return error_set(&run->error, -ENODATA,
                         "the stream ended within the warm-up; send more, or shorten --warmup");
    return 0;
}

/* What a cluster's brokers say of one another as they are stopped is no news. */
static int stop_brokers(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    json_t *before = json_incref(run->record.latest.daemons);
    int status = hosts_ask_all(run->hosts, json_pack("{ss}", "op", "stop"), &run->error);
    run->is_over = status == 0;
    status = status < 0 ? status : run_poll(run, 0, true);
    for (size_t i = 0; status == 0 && layout->replicas > 0 && i < layout->brokers; i++)
        json_object_set(record_daemon(&run->record, i), "messages",
                        json_find(json_array_get(before, i), "messages"));
    json_decref(before);
    return status;
}

static int start_brokers(struct run *run)
{
    if (start_and_await(run, ROLE_BROKER) < 0 || point_at_brokers(run) < 0)
        return error_code(&run->error);
    return run->record.layout.replicas > 0 ? run_await_registration(run) : 0;
}

static int drive_mix(struct run *run)
{
    if ((run->record.layout.brokers > 0 && start_brokers(run) < 0) || mix_prepare(run) < 0 ||
        release_senders(run) < 0 || mix_watch(run) < 0 || stop_brokers(run) < 0)
        return error_code(&run->error);
    return clocks_measure_drift(run->hosts, &run->error);
}

static int drive(struct run *run)
{
    bool has_replicas = run->record.layout.replicas > 0;
    if (start_brokers(run) < 0 || start_and_await(run, ROLE_RECEIVER) < 0 ||
        start_and_await(run, ROLE_SENDER) < 0 || (has_replicas && run_await_replicas(run) < 0) ||
        release_senders(run) < 0 || watch(run) < 0 || stop_brokers(run) < 0)
        return error_code(&run->error);
    note_progress(run);
    if (clocks_measure_drift(run->hosts, &run->error) < 0)
        return error_code(&run->error);
    if (has_replicas && replication_check_totals(&run->record, run->conf, &run->error) < 0)
        return error_code(&run->error);
    return record_check_totals(&run->record, run->conf, &run->error);
}

static json_t *conclude(struct run *run, bool is_ok)
{
    if (is_ok && !conf_has_mix(run->conf))
        return result_of_run(run->plan, run->conf, &run->record);
    json_t *result =
        is_ok ? result_head(run->conf, true) : result_of_failure(run->conf, &run->error);
    if (conf_has_mix(run->conf))
        (is_ok ? mix_add_figures : mix_add_errors)(result, run);
    return result;
}

int run_pipeline(const struct run_plan *plan, struct conf *conf, json_t **result)
{
    struct run run = {
        .plan = plan, .conf = conf, .hosts = plan->hosts, .record.hosts = plan->hosts
    };
    int status = run_prepare(&run);
    run.is_usage_error = status < 0 && status != -ETIME;
    status = status < 0 ? status : conf_has_mix(conf) ? drive_mix(&run) : drive(&run);
    run.is_usage_error &= run.hosts->loss.code == 0 && interrupt_count() == 0;
    hosts_reset(run.hosts);
    if (plan->on_progress != NULL)
        plan->on_progress(0, 0, NULL);
    if (!plan->is_quiet)
        run_show_messages(&run, ": warning: ");
    if (!plan->is_quiet && status < 0 && !run.is_usage_error && interrupt_count() == 0)
        run_show_messages(&run, ": error: ");
    *result = conclude(&run, status == 0);
    record_destroy(&run.record);
    free(run.stream_bytes);
    return status == 0 ? EXIT_SUCCESS : run.is_usage_error ? EXIT_USAGE : EXIT_FAILURE;
}
