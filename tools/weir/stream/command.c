#include "weir/stream/command.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/moment.h"
#include "base/units.h"
#include "client/operator.h"
#include "daemon/allocate.h"
#include "weir/cluster/tables.h"
#include "weir/common/command.h"
#include "weir/report/report.h"
#include "weir/stream/limits.h"
#include "weir/stream/patterns.h"
#include "weir/stream/read.h"

#define PARKED_SHOWN_MAX 20
#define TIME_COLUMNS 20

static const char usage[] =
    "Usage: weir stream list | patterns\n"
    "       weir stream stat | end | gap [STREAM]\n"
    "       weir stream read [--from PLACE] [--until PLACE] [--follow] [STREAM]\n"
    "       weir stream abort [--reason TEXT] [STREAM]\n"
    "       weir stream set [--bytes SIZE] [--age TIME] [--hold | --release] [--clear] STREAM\n"
    "       weir stream delete STREAM\n"
    "       weir stream forget STREAM RECEIVER\n"
    "       weir stream forget PATTERN RECEIVER\n"
    "       weir stream retry STREAM GROUP\n"
    "Asks one of cluster.brokers, or the broker at broker.address.\n"
    "STREAM defaults to pipeline.stream.\n\n"
    "  list    each stream's state, size and times\n"
    "  stat    one stream, with its replicas, its receivers, their cursors and its groups\n"
    "  read    each message's position, time, size and metadata, as JSON lines; moves no cursor\n"
    "  end     end a stream that is open, after what its sender still holds\n"
    "  abort   mark a stream as incomplete, even one that has ended, so that its receivers fail\n"
    "  gap     say that the writer of a pipe that was cut short has restarted; records a gap\n"
    "  set     give a stream its own retention, or hold it\n"
    "  delete  remove a stream that nobody is attached to, with its log and cursors\n"
    "  forget  drop a receiver's cursor or a group, so that retention no longer waits; or its\n"
    "          pattern, with its cursors in the streams that match\n"
    "  retry   give out again the messages that a group has parked\n"
    "  patterns  the patterns that receivers follow, on whose new streams retention waits\n\n"
    "  -c, --conf FILE      read a configuration file; a later file or -s wins\n"
    "  -s, --set KEY=VALUE  set one key\n"
    "      --json           print list, patterns and stat as JSON\n"
    "      --from PLACE     for read: a position, an ISO 8601 time or an age such as -10min;\n"
    "                       or start, end, or oldest, which is the default\n"
    "      --until PLACE    for read: the position, time or age to stop before\n"
    "  -f, --follow         for read: wait for more, and do not stop where the stream stands\n"
    "      --reason TEXT    for abort: what receivers are told\n"
    "      --bytes SIZE     for set: in place of broker.retention.bytes; or unlimited, or default\n"
    "      --age TIME       for set: in place of broker.retention.age; or forever, or default\n"
    "      --hold           for set: let nothing delete any of it\n"
    "      --release        for set: end the hold\n"
    "      --clear          for set: drop the hold and both limits, but for those given\n\n"
    "Example:\n  weir stream stat beamline-7 -c weir.conf\n\n"
    "Exit status: 0 done, 1 refused or no broker, 2 bad usage or configuration,\n"
    "3 what read printed has a gap, or ends in an abort.\n";

enum {
    FLAG_JSON = FLAG_OWN,
    FLAG_REASON,
    FLAG_FROM,
    FLAG_UNTIL,
    FLAG_BYTES,
    FLAG_AGE,
    FLAG_HOLD,
    FLAG_RELEASE,
    FLAG_CLEAR,
};

struct order {
    struct destination broker;
    struct operator_client client;
    enum request request;
    const char *stream;
    const char *receiver;
    const char *reason;
    struct limits_change limits;
    bool as_json;
    bool reads; /* after REQUEST_STAT */
    bool has_range;
    bool follows;
    struct conf *conf;
};

static bool is_true_at(const json_t *object, const char *key)
{
    return json_is_true(json_find(object, key));
}

static struct mark mark_at(const json_t *object, const char *key)
{
    const json_t *mark = json_find(object, key);
    return (struct mark){ json_find_count(mark, "position"), json_find_count(mark, "offset"), 0 };
}

/* A name that the broker has neither stored nor been asked for. */
static bool is_nothing(const json_t *status)
{
    return strcmp(json_find_text(status, "state"), "absent") == 0 &&
           !is_true_at(status, "has_sender") &&
           json_array_size(json_find(status, "receivers")) == 0;
}

/* Takes the status. */
static json_t *name_status(const char *stream, json_t *status)
{
    json_t *named = json_pack("{ss}", "name", stream);
    json_merge(named, status);
    return named;
}

static json_t *ask_about(struct order *order, enum request request, const char *stream,
                         struct error *err)
{
    json_t *status =
        request == REQUEST_SET
            ? operator_set_limits(&order->client, stream, &order->limits, err)
            : operator_ask(&order->client, request, stream,
                           request == REQUEST_ABORT ? order->reason : order->receiver, err);
    if (status == NULL) {
        error_format_prefix(err, "stream %s", stream);
        return NULL;
    }
    return name_status(stream, status);
}

static size_t count_attached(const json_t *stream)
{
    size_t count = 0;
    JSON_EACH(receiver, json_find(stream, "receivers"))
        count += is_true_at(receiver, "is_attached");
    JSON_EACH(group, json_find(stream, "groups"))
        count += json_find_count(group, "members");
    return count;
}

static struct time_text time_at(const json_t *stream, const char *key)
{
    uint64_t ns = json_find_count(stream, key);
    return ns != 0 ? format_time_to_second(ns) : (struct time_text){ "-" };
}

static bool is_unreachable(const json_t *stream)
{
    return strcmp(json_find_text(stream, "state"), "unreachable") == 0;
}

/* It is empty for a stream that is in no cluster. */
static const char *primary_of(const json_t *stream)
{
    const json_t *first = json_array_get(json_find(stream, "replicas"), 0);
    return first != NULL && json_find_text(first, "broker")[0] == '\0'
               ? "-"
               : json_find_text(first, "broker");
}

static void print_row(const json_t *stream, int last_width)
{
    const char *primary = primary_of(stream);
    if (is_unreachable(stream)) {
        printf("%-20s unreachable\n", json_find_text(stream, "name"));
        return;
    }
    printf("%-20s %-7s %12" PRIu64 " %15" PRIu64 " %10s %6s %9zu %4zu %-20s %-*s%s\n",
           json_find_text(stream, "name"), json_find_text(stream, "state"),
           mark_at(stream, "end").position, mark_at(stream, "end").offset,
           format_size(json_find_count(stream, "stored_bytes")).text,
           is_true_at(stream, "has_sender") ? "yes" : "no", count_attached(stream),
           json_array_size(json_find(stream, "gaps")), time_at(stream, "first_time_ns").text,
           last_width, time_at(stream, "last_time_ns").text, primary);
}

static void print_list(const json_t *streams)
{
    int last_width = 0;
    JSON_EACH(stream, streams)
        last_width = primary_of(stream)[0] != '\0' ? TIME_COLUMNS + 1 : last_width;
    printf("%-20s %-7s %12s %15s %10s %6s %9s %4s %-20s %-*s%s\n", "STREAM", "STATE", "MESSAGES",
           "BYTES", "STORED", "SENDER", "RECEIVERS", "GAPS", "FIRST", last_width, "LAST",
           last_width > 0 ? "PRIMARY" : "");
    JSON_EACH(stream, streams)
        print_row(stream, last_width);
}

/* Returns whether there are any. */
static bool report_unreachable(const json_t *streams)
{
    size_t count = 0;
    JSON_EACH(stream, streams)
        count += is_unreachable(stream);
    if (count > 0)
        diag_error("%zu stream%s cannot be reached, since no replica that is in sync is up; \"weir "
                   "cluster status\" tells which brokers to start",
                   count, plural(count));
    return count > 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A stream that cannot be read is reported, and the rest are still listed. */
static int list_streams(struct order *order)
{
    struct error err;
    json_t *names = operator_list_statuses(&order->client, order->stream, &err);
    if (names == NULL)
        return error_report(&err, err.code == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE);
    const char **sorted = allocate(json_object_size(names), sizeof(*sorted));
    size_t count = 0;
    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at))
        sorted[count++] = json_object_iter_key(at);
    qsort(sorted, count, sizeof(*sorted), compare_names);

    int exit_status = EXIT_SUCCESS;
    json_t *streams = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *listed = json_object_get(names, sorted[i]);
        json_t *status = json_is_object(listed) ? name_status(sorted[i], json_incref(listed))
                                                : ask_about(order, REQUEST_STAT, sorted[i], &err);
        if (status == NULL)
            exit_status = error_report(&err, EXIT_FAILURE);
        else if (!is_nothing(status))
            json_array_append(streams, status);
        json_decref(status);
    }
    if (order->as_json)
        report_print_json(streams, stdout);
    else
        print_list(streams);
    if (report_unreachable(streams))
        exit_status = EXIT_FAILURE;
    json_decref(streams);
    free(sorted);
    json_decref(names);
    return exit_status;
}

static void print_losses(const json_t *status)
{
    const json_t *reason = json_find(status, "abort");
    if (reason != NULL)
        printf("abort   by the %s: %s\n", json_find_text(reason, "by"),
               json_find_text(reason, "reason"));
    JSON_EACH(entry, json_find(status, "gaps")) {
        const struct gap gap = { json_find_count(entry, "position"),
                                 json_find_count(entry, "offset"),
                                 json_find_count(entry, "last_position") };
        printf("lost    %s\n", format_gap(&gap).text);
    }
}

static void print_times(const json_t *status)
{
    static const char *const rows[][2] = { { "oldest", "first_time" }, { "newest", "last_time" } };
    if (mark_at(status, "first").position == mark_at(status, "end").position ||
        !is_true_at(status, "persists"))
        return;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const char *time = json_find_text(status, rows[i][1]);
        printf("%s  %s\n", rows[i][0],
               time[0] != '\0' ? time : "no time; release 0.1.0 stored none");
    }
}

static void print_parked(const char *stream, const json_t *group)
{
    const json_t *parked = json_find(group, "parked");
    size_t count = json_array_size(parked);
    if (count == 0)
        return;
    printf("\nGroup %s has parked position%s", json_find_text(group, "name"), plural(count));
    for (size_t i = 0; i < min_u64(count, PARKED_SHOWN_MAX); i++)
        printf("%s %lld", i > 0 ? "," : "", json_integer_value(json_array_get(parked, i)));
    printf("%s.\n\"weir stream retry %s %s\" gives %s out again.\n",
           count > PARKED_SHOWN_MAX ? " and more, which --json lists" : "", stream,
           json_find_text(group, "name"), count == 1 ? "it" : "them");
}

static void print_groups(const json_t *status)
{
    const json_t *groups = json_find(status, "groups");
    if (json_array_size(groups) > 0)
        printf("\n%-20s %7s %12s %12s %10s %6s\n", "GROUP", "MEMBERS", "FLOOR", "BEHIND", "LAG",
               "PARKED");
    JSON_EACH(group, groups)
        printf("%-20s %7" PRIu64 " %12" PRIu64 " %12" PRIu64 " %10s %6zu%s\n",
               json_find_text(group, "name"), json_find_count(group, "members"),
               mark_at(group, "floor").position, json_find_count(group, "lag_messages"),
               format_size(json_find_count(group, "lag_bytes")).text,
               json_array_size(json_find(group, "parked")),
               is_true_at(group, "holds_retention") ? "  retention waits for it" : "");
    JSON_EACH(group, groups)
        print_parked(json_find_text(status, "name"), group);
}

static void print_status(const json_t *status)
{
    const json_t *receivers = json_find(status, "receivers");
    printf("stream  %s\nstate   %s, with %s sender\n", json_find_text(status, "name"),
           json_find_text(status, "state"), is_true_at(status, "has_sender") ? "a" : "no");
    printf("first   %s\nend     %s\n", format_mark(mark_at(status, "first")).text,
           format_mark(mark_at(status, "end")).text);
    print_times(status);
    printf("stored  %s in %" PRIu64 " segment%s\nstall   %s\n",
           format_size(json_find_count(status, "stored_bytes")).text,
           json_find_count(status, "segments"), plural(json_find_count(status, "segments")),
           json_find_text(status, "stall"));
    if (json_find_text(status, "log_dir")[0] != '\0')
        printf("folder  %s\n", json_find_text(status, "log_dir"));
    limits_print(status);
    print_losses(status);
    const json_t *damage = json_find(status, "damage");
    if (damage != NULL)
        printf("damage  positions %" PRIu64 " to %" PRIu64 "; \"weir log verify\" finds any more\n",
               json_find_count(damage, "first_position"), json_find_count(damage, "last_position"));
    JSON_EACH(receiver, receivers)
        if (is_true_at(receiver, "holds_retention"))
            printf("held    retention waits for the cursor of %s; if that receiver is gone for "
                   "good, run \"weir stream forget %s %s\"\n",
                   json_find_text(receiver, "name"), json_find_text(status, "name"),
                   json_find_text(receiver, "name"));
    tables_print_replicas(status);
    if (json_array_size(receivers) > 0)
        printf("\n%-20s %-8s %-6s %12s %15s %10s\n", "RECEIVER", "ATTACHED", "CURSOR", "POSITION",
               "BYTE", "LAG");
    JSON_EACH(receiver, receivers)
        printf("%-20s %-8s %-6s %12" PRIu64 " %15" PRIu64 " %10s\n",
               json_find_text(receiver, "name"), is_true_at(receiver, "is_attached") ? "yes" : "no",
               is_true_at(receiver, "has_cursor") ? "yes" : "no",
               mark_at(receiver, "delivered").position, mark_at(receiver, "delivered").offset,
               format_size(json_find_count(receiver, "lag_bytes")).text);
    print_groups(status);
}

static int act_on_stream(struct order *order)
{
    struct error err;
    int exit_status = EXIT_SUCCESS;
    json_t *status = ask_about(order, order->request, order->stream, &err);
    if (status == NULL)
        return error_report(&err, err.code == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE);
    if (order->request == REQUEST_END) {
        diag_info("stream %s has ended at %s", order->stream,
                  format_mark(mark_at(status, "end")).text);
    } else if (order->request == REQUEST_ABORT) {
        diag_info("stream %s is aborted at %s", order->stream,
                  format_mark(mark_at(status, "end")).text);
    } else if (order->request == REQUEST_GAP) {
        diag_info("stream %s has a gap at %s, and its next sender appends there", order->stream,
                  format_mark(mark_at(status, "end")).text);
    } else if (order->request == REQUEST_DELETE) {
        diag_info("stream %s is deleted", order->stream);
    } else if (order->request == REQUEST_FORGET) {
        diag_info("stream %s: the cursor of %s is dropped", order->stream, order->receiver);
    } else if (order->request == REQUEST_RETRY) {
        uint64_t count = json_find_count(status, "retried");
        diag_info("stream %s: group %s gets %" PRIu64 " parked message%s again", order->stream,
                  order->receiver, count, plural(count));
    } else if (order->reads &&
               (order->follows || strcmp(json_find_text(status, "state"), "absent") != 0)) {
        exit_status = stream_read(&(struct read_order){ order->conf, order->stream, &order->broker,
                                                        status, order->follows });
    } else if (order->reads || is_nothing(status)) {
        diag_error("there is no stream %s; \"weir stream list\" shows them", order->stream);
        exit_status = EXIT_FAILURE;
    } else if (order->as_json) {
        report_print_json(status, stdout);
    } else {
        print_status(status);
    }
    json_decref(status);
    return exit_status;
}

static bool takes_pattern(enum request request)
{
    return request == REQUEST_LIST || request == REQUEST_PATTERNS || request == REQUEST_FORGET;
}

static int carry_out(struct order *order)
{
    if (order->request == REQUEST_PATTERNS)
        return stream_list_patterns(&order->client, order->as_json);
    if (order->request == REQUEST_FORGET && pattern_has_wildcard(order->stream))
        return stream_forget_pattern(&order->client, order->stream, order->receiver);
    return order->request == REQUEST_LIST ? list_streams(order) : act_on_stream(order);
}

static bool parse_operands(struct order *order, int count, char *words[])
{
    static const struct {
        const char *name;
        int fewest;
        int most;
    } actions[REQUEST_COUNT] = {
        [REQUEST_LIST] = { "list", 0, 0 },     [REQUEST_STAT] = { "stat", 0, 1 },
        [REQUEST_END] = { "end", 0, 1 },       [REQUEST_DELETE] = { "delete", 1, 1 },
        [REQUEST_FORGET] = { "forget", 2, 2 }, [REQUEST_ABORT] = { "abort", 0, 1 },
        [REQUEST_GAP] = { "gap", 0, 1 },       [REQUEST_PATTERNS] = { "patterns", 0, 0 },
        [REQUEST_SET] = { "set", 1, 1 },       [REQUEST_RETRY] = { "retry", 2, 2 },
    };
    order->reads = count > 0 && strcmp(words[0], "read") == 0;
    for (enum request request = REQUEST_LIST; count > 0 && request < REQUEST_COUNT; request++) {
        if (actions[request].name == NULL ||
            strcmp(order->reads ? "stat" : words[0], actions[request].name) != 0)
            continue;
        order->request = request;
        order->stream = count > 1 ? words[1] : order->stream;
        order->receiver = count > 2 ? words[2] : "";
        return count > actions[request].fewest && count - 1 <= actions[request].most;
    }
    return false;
}

static int take_limit(struct limits_change *change, int flag, struct error *err)
{
    if (flag == FLAG_BYTES || flag == FLAG_AGE)
        return limits_parse(change, flag == FLAG_BYTES ? LIMITS_BYTES : LIMITS_AGE, optarg, err);
    change->fields |= flag == FLAG_CLEAR ? LIMITS_ALL : LIMITS_HOLD;
    if (flag != FLAG_CLEAR)
        change->limits.is_held = flag == FLAG_HOLD;
    return 0;
}

static int take_setting(struct order *order, int flag, struct error *err)
{
    if (flag == 'c' || flag == 's')
        return command_take_conf(order->conf, flag, optarg, err);
    if (flag >= FLAG_BYTES)
        return take_limit(&order->limits, flag, err);
    order->has_range = true;
    return flag == FLAG_FROM ? conf_set(order->conf, "receiver.from", optarg, "--from", err)
                             : conf_set(order->conf, "receiver.until", optarg, "--until", err);
}

static int run_order(struct conf *conf, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "json", no_argument, NULL, FLAG_JSON },
        { "reason", required_argument, NULL, FLAG_REASON },
        { "from", required_argument, NULL, FLAG_FROM },
        { "until", required_argument, NULL, FLAG_UNTIL },
        { "follow", no_argument, NULL, 'f' },
        { "bytes", required_argument, NULL, FLAG_BYTES },
        { "age", required_argument, NULL, FLAG_AGE },
        { "hold", no_argument, NULL, FLAG_HOLD },
        { "release", no_argument, NULL, FLAG_RELEASE },
        { "clear", no_argument, NULL, FLAG_CLEAR },
        CONF_FLAGS,
        COMMON_FLAGS,
    };
    struct order order = { .conf = conf };
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, ":hfc:s:", flags, NULL)) != -1;) {
        if (flag == FLAG_JSON)
            order.as_json = true;
        else if (flag == FLAG_REASON)
            order.reason = optarg;
        else if (flag == 'f')
            order.follows = true;
        else if (flag != 'c' && flag != 's' && (flag < FLAG_FROM || flag > FLAG_CLEAR))
            return flags_finish(flag, argv, usage);
        else if (take_setting(&order, flag, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    /* A read must not take messages from a group that the configuration names. */
    if (conf_set(conf, "receiver.group", "", "weir stream", &err) < 0 ||
        conf_finish(conf, &err) < 0 || conf_load_key(conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    order.stream = conf->pipeline.stream;
    if (!parse_operands(&order, argc - optind, argv + optind))
        return flags_mistake("write weir stream list, patterns, stat [STREAM], read [STREAM], end "
                             "[STREAM], abort [STREAM], "
                             "gap [STREAM], set STREAM, delete STREAM, forget STREAM RECEIVER or "
                             "retry STREAM GROUP");
    if (order.reason != NULL && order.request != REQUEST_ABORT)
        return flags_mistake("--reason goes with weir stream abort");
    if ((order.has_range || order.follows) && !order.reads)
        return flags_mistake("--from, --until and --follow go with weir stream read");
    if ((order.limits.fields != 0) != (order.request == REQUEST_SET))
        return flags_mistake("weir stream set, and nothing else, takes --bytes, --age, --hold, "
                             "--release or --clear");
    if (order.reason == NULL)
        order.reason = "no reason was given";
    if (strlen(order.reason) >= sizeof((struct abort_reason){ 0 }.text))
        return flags_mistake("--reason takes at most 254 bytes");
    if ((takes_pattern(order.request) ? pattern_check : name_check)(order.stream, &err) < 0 ||
        ((order.request == REQUEST_FORGET || order.request == REQUEST_RETRY) &&
         name_check(order.receiver, &err) < 0) ||
        destination_read(&order.broker, conf, (struct destination_keys){ 0 }, true, &err) < 0 ||
        operator_open(&order.client, conf, &order.broker, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    int status = carry_out(&order);
    operator_close(&order.client);
    return command_flush(status);
}

int stream_command(int argc, char *argv[])
{
    struct conf conf;
    conf_init(&conf);
    int status = run_order(&conf, argc, argv);
    conf_destroy(&conf);
    return status;
}
