/* Shows the live rates of this host's daemons, from their counter files. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"
#include "daemon/flags.h"
#include "host/runtime.h"
#include "stats/json.h"
#include "stats/view.h"

#define ONE_SAMPLE_NS (500 * MILLISECOND)
#define HUNG_AFTER_NS (8 * STATS_HEARTBEAT_NS)
#define ROWS_PER_HEADING 20
#define ROW "%-8s %8s %-7s %10s %10s %10s %9s %s\n"

static const char usage[] =
    "Usage: rdma-stat [--json] [INTERVAL [COUNT]]\n"
    "Shows the rates of the Weir daemons that use this runtime folder ($WEIR_RUNTIME_DIR).\n"
    "With no INTERVAL it measures for half a second; with no COUNT it goes on until stopped.\n\n"
    "      --json  print one line of JSON for each sample, with every counter\n\n"
    "Example:\n  rdma-stat 1\n";

static const enum counter rated[] = { COUNTER_bytes_received, COUNTER_bytes_durable,
                                      COUNTER_bytes_sent };

static void add_daemon(const char *path, void *daemons)
{
    struct stats_view view;
    struct error err;
    if (stats_view_open(&view, path, &err) < 0) {
        if (err.code != -EAGAIN && err.code != -ENOENT)
            diag_warning("%s", err.text);
        return;
    }
    json_t *daemon = stats_to_json(view.file);
    const char *state = !stats_view_is_alive(&view)                    ? "dead"
                        : stats_view_silence_ns(&view) > HUNG_AFTER_NS ? "hung"
                                                                       : "running";
    json_object_set_new(daemon, "state", json_string(state));
    json_array_append_new(daemons, daemon);
    stats_view_close(&view);
}

static json_t *take_sample(const char *folder)
{
    json_t *daemons = json_array();
    stats_each_file(folder, add_daemon, daemons);
    return daemons;
}

static json_int_t counter_of(const json_t *daemon, enum counter counter)
{
    return json_integer_value(
        json_object_get(json_object_get(daemon, "counters"), counter_defs[counter].name));
}

/* A daemon that was not in the sample before has started since, from zero. */
static void add_rates(json_t *daemon, const json_t *earlier_daemons, double seconds)
{
    const json_t *earlier = NULL;
    for (size_t i = 0; i < json_array_size(earlier_daemons); i++)
        if (json_equal(json_object_get(json_array_get(earlier_daemons, i), "pid"),
                       json_object_get(daemon, "pid")))
            earlier = json_array_get(earlier_daemons, i);
    json_t *rates = json_object();
    for (size_t i = 0; i < COUNT_OF(rated); i++) {
        json_int_t gain = counter_of(daemon, rated[i]) - counter_of(earlier, rated[i]);
        json_object_set_new(rates, counter_defs[rated[i]].name,
                            json_real(gain > 0 ? (double)gain / seconds : 0));
    }
    json_object_set_new(daemon, "per_second", rates);
}

static struct quantity rate_text(const json_t *daemon, enum counter counter, bool applies)
{
    const json_t *rate =
        json_object_get(json_object_get(daemon, "per_second"), counter_defs[counter].name);
    return applies ? format_size((uint64_t)json_real_value(rate)) : (struct quantity){ "-" };
}

static void print_row(const json_t *daemon)
{
    const char *program = "";
    const char *state = "";
    const char *stall = "";
    json_int_t pid = 0;
    char pid_text[24];
    json_unpack((json_t *)daemon, "{ss sI ss ss}", "program", &program, "pid", &pid, "state",
                &state, "stall", &stall);
    bool receives = strcmp(program, "srcd") != 0;
    bool sends = strcmp(program, "sinkd") != 0;
    json_int_t total = counter_of(daemon, sends ? COUNTER_bytes_sent : COUNTER_bytes_received);
    if (sends && receives && counter_of(daemon, COUNTER_bytes_received) > 0)
        total = counter_of(daemon, COUNTER_bytes_received);
    printf(ROW, program, text_format(pid_text, sizeof(pid_text), "%lld", pid), state,
           rate_text(daemon, COUNTER_bytes_received, receives).text,
           rate_text(daemon, COUNTER_bytes_durable, receives && sends).text,
           rate_text(daemon, COUNTER_bytes_sent, sends).text, format_size((uint64_t)total).text,
           strcmp(stall, "none") == 0 ? "-" : stall);
}

static void print_table(const json_t *daemons, const char *folder)
{
    static size_t rows_since_heading = ROWS_PER_HEADING;
    if (json_array_size(daemons) == 0) {
        diag_info("no daemon has a counter file in %s", folder);
        return;
    }
    if (rows_since_heading >= ROWS_PER_HEADING) {
        printf(ROW, "DAEMON", "PID", "STATE", "IN/s", "DURABLE/s", "OUT/s", "TOTAL", "STALL");
        rows_since_heading = 0;
    }
    for (size_t i = 0; i < json_array_size(daemons); i++, rows_since_heading++)
        print_row(json_array_get(daemons, i));
}

static void print_json(json_t *daemons, double seconds)
{
    json_t *line = json_pack("{sI sf sO}", "time", (json_int_t)time(NULL), "interval_seconds",
                             seconds, "daemons", daemons);
    json_dumpf(line, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(line);
}

static void watch(const char *folder, uint64_t interval_ns, uint64_t count, bool as_json)
{
    json_t *earlier = take_sample(folder);
    uint64_t earlier_ns = clock_now_ns();
    for (; count > 0 && fflush(stdout) == 0; count--) {
        const struct timespec pause = clock_timespec(interval_ns);
        nanosleep(&pause, NULL);
        json_t *daemons = take_sample(folder);
        uint64_t now_ns = clock_now_ns();
        for (size_t i = 0; i < json_array_size(daemons); i++)
            add_rates(json_array_get(daemons, i), earlier, clock_seconds(now_ns - earlier_ns));
        if (as_json)
            print_json(daemons, clock_seconds(now_ns - earlier_ns));
        else
            print_table(daemons, folder);
        json_decref(earlier);
        earlier = daemons;
        earlier_ns = now_ns;
    }
    json_decref(earlier);
}

/* A bare number is seconds, as it is for vmstat. */
static int parse_interval(const char *text, uint64_t *ns, struct error *err)
{
    char with_unit[64];
    if (text[strspn(text, "0123456789.")] == '\0')
        text = text_format(with_unit, sizeof(with_unit), "%ss", text);
    if (parse_duration(text, ns, err) < 0)
        return error_code(err);
    return *ns >= MILLISECOND ? 0 : error_set(err, -ERANGE, "the interval must be 1ms or more");
}

int main(int argc, char *argv[])
{
    static const struct option flags[] = { { "json", no_argument, NULL, FLAG_OWN }, COMMON_FLAGS };
    bool as_json = false;
    for (int flag = 0; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1; as_json = true)
        if (flag != FLAG_OWN)
            return flags_finish(flag, argv, usage);

    int operands = argc - optind;
    uint64_t interval_ns = ONE_SAMPLE_NS;
    uint64_t count = operands == 0 ? 1 : UINT64_MAX;
    char folder[PATH_MAX];
    struct error err;
    if (operands > 2)
        return flags_mistake("unexpected argument \"%s\"", argv[optind + 2]);
    if ((operands > 0 && parse_interval(argv[optind], &interval_ns, &err) < 0) ||
        (operands > 1 && parse_count(argv[optind + 1], &count, &err) < 0) ||
        runtime_dir_name(folder, &err) < 0)
        return flags_mistake("%s", err.text);
    watch(folder, interval_ns, count, as_json);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
