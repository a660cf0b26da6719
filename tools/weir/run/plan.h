/* What a run is to do, and the flags that say so. Both `weir run` and `weir sweep` take them. */
#pragma once

#include "weir/common/command.h"
#include "weir/hosts/discovery.h"
#include "weir/run/layout.h"
#include "weir/run/metric.h"

#define REQUIREMENTS_MAX 32
#define START_DELAY_AUTO FOREVER
#define START_DELAY_DEFAULT (FOREVER - 1)

struct run_plan {
    struct conf conf;     /* not finished, since a sweep goes on to vary it */
    json_t *files;        /* that it was read from */
    uint64_t duration_ns; /* after the warm-up; 0 leaves it to the configuration */
    uint64_t warmup_ns;
    struct discovery discovery;
    struct hosts *hosts;
    struct layout_options wanted;
    uint64_t start_delay_ns;
    struct requirement requirements[REQUIREMENTS_MAX];
    size_t requirement_count;
    bool keeps_log;
    bool is_quiet; /* all that there is to say is in the result */
    /* May be NULL. `total_bytes` is UINT64_MAX if nobody knows, and 0 in the last call. */
    void (*on_progress)(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall);
};

enum {
    FLAG_SENDERS = FLAG_AFTER_DISCOVERY,
    FLAG_BROKERS,
    FLAG_RECEIVERS,
    FLAG_PATH_TEMPLATE,
    FLAG_SENDER_IDS,
    FLAG_START_DELAY,
    FLAG_DURATION,
    FLAG_WARMUP,
    FLAG_REQUIRE,
    FLAG_AFTER_PLAN,
};

#define PLAN_FLAGS                                                                     \
    CONF_FLAGS, { "duration", required_argument, NULL, FLAG_DURATION },                \
        { "warmup", required_argument, NULL, FLAG_WARMUP },                            \
        { "require", required_argument, NULL, FLAG_REQUIRE },                          \
        { "senders", required_argument, NULL, FLAG_SENDERS },                          \
        { "brokers", required_argument, NULL, FLAG_BROKERS },                          \
        { "receivers", required_argument, NULL, FLAG_RECEIVERS },                      \
        { "path-template", required_argument, NULL, FLAG_PATH_TEMPLATE },              \
        { "sender-ids", required_argument, NULL, FLAG_SENDER_IDS },                    \
        { "start-delay", required_argument, NULL, FLAG_START_DELAY }, DISCOVERY_FLAGS, \
        COMMON_FLAGS

#define PLAN_USAGE                                                                            \
    "  -c, --conf FILE         the same as FILE\n"                                            \
    "  -s, --set KEY=VALUE     set one key; a later file or -s wins\n"                        \
    "      --duration TIME     generate data for this long, after the warm-up\n"              \
    "      --warmup TIME       leave this much of the start out of the figures\n"             \
    "      --require TEST      such as 'throughput>=2GiB/s' or 'p99<=20ms'\n" DISCOVERY_USAGE \
    "      --senders N         streams (1, or one on each host that is left over)\n"          \
    "      --brokers N         that the streams are spread over (1, or cluster.replicas)\n"   \
    "      --receivers N       places that they go to; with more than streams, copies (1)\n"  \
    "      --path-template T   names each sender's stream and paths (sender-{id})\n"          \
    "      --sender-ids A,B    in place of 0, 1 and so on\n"                                  \
    "      --start-delay TIME  from all being ready to the start, or \"auto\" (100ms)\n"

void plan_init(struct run_plan *plan);
void plan_destroy(struct run_plan *plan);

int plan_take_flag(struct run_plan *plan, int flag, const char *value, struct error *err);
/* Takes a --require on the figures that `find` knows. */
int plan_require(struct run_plan *plan, const char *text, metric_finder_fn *find,
                 struct error *err);
/* Refuses a path that the run reads or writes. */
int plan_check_free(const struct run_plan *plan, const char *path, struct error *err);

/* The finished configuration of one run, with `settings`, { KEY: TEXT } or NULL, on top. */
int plan_make_conf(const struct run_plan *plan, const json_t *settings, struct conf *conf,
                   struct error *err);
/* [{ "text", "measured", "is_met" }], for each requirement. */
json_t *plan_check_requirements(const struct run_plan *plan, const json_t *result);
