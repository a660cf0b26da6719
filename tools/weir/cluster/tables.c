#include "weir/cluster/tables.h"

#include <stdio.h>
#include <string.h>

#include "base/units.h"

#define REPLICA_ROW "%-20s %-8s %-7s %12s %10s\n"
#define REPLICA_HEADINGS "REPLICA", "ROLE", "STATE", "END", "LAG"
#define STREAM_CELLS "%-20s %-10s "

static void print_replica(const json_t *replica)
{
    const char *broker = json_find_text(replica, "broker");
    const json_t *lag = json_find(replica, "lag_bytes");
    char end[24] = "-";
    if (json_is_object(json_find(replica, "end")))
        text_format(end, sizeof(end), "%" PRIu64, json_find_count(replica, "end.position"));
    printf(REPLICA_ROW, broker[0] != '\0' ? broker : "-",
           json_is_true(json_find(replica, "is_primary")) ? "primary" : "follower",
           json_find_text(replica, "state"), end,
           json_is_integer(lag) ? format_size(json_find_count(replica, "lag_bytes")).text : "-");
}

void tables_print_replicas(const json_t *stream)
{
    if (json_array_size(json_find(stream, "replicas")) > 0)
        printf("\n" REPLICA_ROW, REPLICA_HEADINGS);
    JSON_EACH(replica, json_find(stream, "replicas"))
        print_replica(replica);
}

static void print_brokers(const json_t *brokers)
{
    printf("%-20s %-7s %-8s %9s %8s  %s\n", "BROKER", "STATE", "DRAINING", "PRIMARIES", "REPLICAS",
           "ADDRESSES");
    JSON_EACH(broker, brokers)
        printf("%-20s %-7s %-8s %9" PRIu64 " %8" PRIu64 "  %s\n", json_find_text(broker, "name"),
               json_find_text(broker, "state"),
               json_is_true(json_find(broker, "is_draining")) ? "yes" : "no",
               json_find_count(broker, "primaries"), json_find_count(broker, "replicas"),
               json_find_text(broker, "addresses"));
}

static void print_streams(const json_t *streams)
{
    if (json_array_size(streams) > 0)
        printf("\n" STREAM_CELLS REPLICA_ROW, "STREAM", "HEALTH", REPLICA_HEADINGS);
    JSON_EACH(stream, streams) {
        const char *name = json_find_text(stream, "name");
        const char *state = json_find_text(stream, "state");
        if (json_array_size(json_find(stream, "replicas")) == 0)
            printf("%-20s %s\n", name, state);
        JSON_EACH(replica, json_find(stream, "replicas")) {
            printf(STREAM_CELLS, name, state);
            print_replica(replica);
        }
    }
}

static void explain_streams(const json_t *streams)
{
    static const char *const meanings[][2] = {
        { "degraded", "fewer replicas are up and in sync than there should be" },
        { "short", "fewer than cluster.min_replicas are up and in sync, so a sender waits" },
        { "no_primary", "no replica that is in sync is up; start one, or accept a gap with "
                        "\"weir cluster promote STREAM BROKER\"" },
        { "unrecorded", "a broker knows a newer record than etcd, as after a restore; keep all "
                        "brokers running until it is written back" },
    };
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        size_t count = 0;
        JSON_EACH(stream, streams)
            count += strcmp(json_find_text(stream, "state"), meanings[i][0]) == 0;
        if (count > 0)
            printf("%s, %zu stream%s: %s\n", meanings[i][0], count, plural(count), meanings[i][1]);
    }
}

void tables_print_status(const json_t *status)
{
    print_brokers(json_find(status, "brokers"));
    print_streams(json_find(status, "streams"));
    putchar('\n');
    JSON_EACH(broker, json_find(status, "brokers")) {
        const char *failure = json_find_text(broker, "failure");
        if (strcmp(json_find_text(broker, "state"), "up") != 0)
            printf("%s: %s\n", json_find_text(broker, "name"),
                   failure[0] != '\0' ? failure : "it cannot use etcd; see its diagnostics");
    }
    explain_streams(json_find(status, "streams"));
    if (json_is_true(json_find(status, "is_clear")))
        puts("All is clear.");
}
