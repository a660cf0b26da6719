#include "weir/run/warnings.h"

#include <stdarg.h>
#include <string.h>

#include "base/units.h"

static void PRINTF_LIKE(2, 3) warn(json_t *warnings, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(warnings, json_vsprintf(format, arguments));
    va_end(arguments);
}

static void check_log(json_t *warnings, const json_t *broker, const struct broker_conf *conf)
{
    const char *file_system = json_find_text(broker, "file_system");
    if (strcmp(file_system, "tmpfs") == 0 || strcmp(file_system, "ramfs") == 0)
        warn(warnings,
             "The log is on %s, which is memory: nothing was durable, and no disk was measured. "
             "Choose a broker.log_dir on a disk.",
             file_system);
    else if (json_is_false(json_find(broker, "direct_io")))
        warn(warnings,
             "The log's file system refuses O_DIRECT, so it went through the page cache.");
    if (conf->io_engine == ENGINE_AUTO &&
        strcmp(json_find_text(broker, "io_engine"), "threads") == 0)
        warn(warnings,
             "The log was written by threads, since io_uring was refused; see weir doctor.");
}

static void check_paths(json_t *warnings, const json_t *result, const struct conf *conf)
{
    uint64_t reloaded = json_find_count(result, "broker.bytes_reloaded");
    uint64_t dropped = json_find_count(result, "receiver.bytes_dropped");
    if (reloaded > 0 && conf->broker.forward_strategy != FORWARD_RELOAD_FROM_FILE)
        warn(warnings,
             "A receiver fell behind and got %s from the log, which is not the path of %s. Set "
             "receiver.lag to block to measure that alone.",
             format_size(reloaded).text, json_find_text(result, "config.broker.forward_strategy"));
    if (dropped > 0)
        warn(warnings, "A receiver skipped %s, which the throughput leaves out.",
             format_size(dropped).text);
}

static void check_quota(json_t *warnings, const json_t *result, const struct period *period)
{
    const json_t *quota = json_find(result, "cpu_quota");
    if (json_find_count(quota, "throttled_ns") > period->ns / 100 &&
        strcmp(json_find_text(result, "verdict.bottleneck"), "quota") != 0)
        warn(warnings,
             "The CPU quota of the cgroup %s on %s stopped the daemons at times, which shows in "
             "the latency.",
             json_find_text(quota, "cgroup"), json_find_text(quota, "host"));
}

static void check_cluster(json_t *warnings, const json_t *cluster, const struct conf *conf)
{
    uint64_t in_sync = json_find_count(cluster, "in_sync");
    if (in_sync > 0 && in_sync < conf->cluster.replicas)
        warn(warnings,
             "Some batches were acknowledged with only %" PRIu64 " of %" PRIu32 " replicas in "
             "sync. Set cluster.min_replicas to %" PRIu32 " to wait for all.",
             in_sync, conf->cluster.replicas, conf->cluster.replicas);
    if (json_find_count(cluster, "takeovers") > 0)
        warn(warnings,
             "A follower took over from its primary, so the figures include a failover. Counts of "
             "messages and batches, and the brokers' bytes, have some twice.");
}

json_t *warnings_about(const json_t *result, const struct period *period)
{
    json_t *warnings = json_array();
    if (conf_persists(&period->conf->broker))
        check_log(warnings, json_find(result, "broker"), &period->conf->broker);
    check_paths(warnings, result, period->conf);
    check_cluster(warnings, json_find(result, "cluster"), period->conf);
    check_quota(warnings, result, period);
    if (period->ns / 2 > period->elapsed_ns)
        warn(warnings,
             "The run was over in less than half of its time, which is what its bytes take at "
             "sender.rate. Run for longer, or with smaller batches or bursts.");
    if (period->untimed > 0)
        warn(warnings,
             "The slowest %" PRIu64 " messages have no end-to-end latency, since their receiver "
             "was further behind than the broker keeps times for. The figures that depend on them "
             "are missing. Set receiver.lag to block, or lower sender.rate.",
             period->untimed);
    return warnings;
}
