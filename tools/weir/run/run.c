#include "weir/run/run.h"

#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/diag.h"
#include "base/units.h"
#include "conf/options.h"
#include "stats/stats.h"
#include "weir/agent/agent.h"
#include "weir/run/result.h"

#define ORIGIN "weir run"
#define STARTING_POLL_MS 1
#define RUNNING_POLL_MS 200

static const char *const programs[] = { "brokerd", "sinkd", "srcd" };

struct run {
    const struct run_plan *plan;
    struct conf *conf;
    struct agent agent;
    json_t *daemons; /* the latest poll */
    uint64_t total_bytes;
    bool is_usage_error;
    struct error error;
};

static int ask(struct run *run, json_t *request, json_t **reply)
{
    json_t *answer = agent_ask(&run->agent, request, &run->error);
    if (answer == NULL)
        return error_code(&run->error);
    if (reply != NULL) {
        json_decref(*reply);
        *reply = answer;
    } else {
        json_decref(answer);
    }
    return 0;
}

static int choose(struct run *run, const char *key, const char *value)
{
    return conf_set(run->conf, key, value, ORIGIN, &run->error);
}

static json_t *settings_of(struct run *run)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < option_count; i++) {
        const struct setting *setting = &run->conf->settings[i];
        if (setting->origin != NULL &&
            json_array_append_new(settings, json_pack("{ss ss ss}", "key", options[i].name, "value",
                                                      setting->text, "origin", setting->origin)) <
                0) {
            json_decref(settings);
            error_format(&run->error, -EILSEQ, "weir run takes only UTF-8; rename the file");
            conf_blame(run->conf, options[i].name, &run->error);
            return NULL;
        }
    }
    return settings;
}

static void make_rail(struct address *address, const char *scheme, const char *rdma_host)
{
    bool is_loopback =
        strcmp(address->host, "127.0.0.1") == 0 || strcmp(address->host, "localhost") == 0;
    if (strcmp(scheme, "verbs") == 0 && rdma_host != NULL && is_loopback)
        text_format(address->host, sizeof(address->host), "%s", rdma_host);
    text_format(address->scheme, sizeof(address->scheme), "%s", scheme);
    address->port = 0;
}

/* The broker gets a free port on each rail, of the transport that was named or else the best. */
static int choose_address(struct run *run, const char *rdma_host)
{
    const struct conf *conf = run->conf;
    bool is_named = conf_is_set(conf, "pipeline.network_protocol");
    struct address_list list;
    if (address_parse_list(&list, conf->broker.address,
                           is_named ? conf->pipeline.network_protocol : "", &run->error) < 0)
        return error_code(&run->error);
    const struct address first = list.items[0];
    const char *scheme = first.scheme[0] != '\0' ? first.scheme
                         : rdma_host != NULL     ? "verbs"
                                                 : "shm";
    if (first.scheme[0] == '\0')
        diag_info(
            "no protocol is named and this host has %s usable RDMA device, so the run uses %s",
            rdma_host != NULL ? "a" : "no", scheme);
    unsigned count = 0;
    for (unsigned i = 0; i < list.count; i++) {
        if (strcmp(list.items[i].scheme, first.scheme) != 0)
            continue;
        list.items[count] = list.items[i];
        make_rail(&list.items[count++], scheme, rdma_host);
    }
    list.count = count;
    char text[ADDRESSES_MAX * ADDRESS_TEXT_BYTES];
    if (choose(run, "pipeline.network_protocol", scheme) < 0 ||
        choose(run, "sender.connect", "") < 0 || choose(run, "receiver.connect", "") < 0)
        return error_code(&run->error);
    return choose(run, "broker.address", address_format_list(text, sizeof(text), &list));
}

/* Records and segments are padded, and the segment after the last is reserved ahead. */
static uint64_t log_bytes_needed(const struct run *run)
{
    const struct shape shape = conf_shape(&run->conf->sender_to_broker);
    if (run->total_bytes == UINT64_MAX)
        return 0;
    double batches = (double)divide_up(run->total_bytes, shape.batch_bytes);
    double messages = (double)divide_up(run->total_bytes, shape.message_bytes);
    uint64_t padding =
        shape.batch_bytes > 32 * KIB ? 2 * BLOCK_BYTES : BLOCK_BYTES / shape.window + 64;
    double records =
        (double)run->total_bytes + messages * sizeof(struct message) + batches * (double)padding;
    if (records > (double)run->conf->broker.retention.bytes)
        records = (double)run->conf->broker.retention.bytes;
    double spare =
        (double)min_u64(run->conf->broker.segment_size, max_u64(run->total_bytes, 16 * MIB));
    double bytes = 1.02 * records + 2 * spare;
    return bytes < (double)INT64_MAX ? (uint64_t)bytes : INT64_MAX;
}

static int make_log(struct run *run)
{
    json_t *reply = NULL;
    int status =
        ask(run,
            json_pack("{ss ss sI sb}", "op", "make_log", "parent", run->conf->broker.log_dir,
                      "bytes", (json_int_t)log_bytes_needed(run), "keep", run->plan->keeps_log),
            &reply);
    if (status == 0)
        status =
            choose(run, "broker.log_dir", json_string_value(json_object_get(reply, "log_dir")));
    else
        conf_blame(run->conf, "broker.log_dir", &run->error);
    json_decref(reply);
    return status;
}

/* The run's ports may face a network, and nobody else has any business with them. */
static int make_key(struct run *run)
{
    const struct pipeline_conf *pipeline = &run->conf->pipeline;
    json_t *reply = NULL;
    if (pipeline->key_file[0] != '\0' || pipeline->trust_network)
        return 0;
    int status = ask(run, json_pack("{ss}", "op", "make_key"), &reply);
    if (status == 0)
        status =
            choose(run, "pipeline.key_file", json_string_value(json_object_get(reply, "path")));
    json_decref(reply);
    return status;
}

static int choose_defaults(struct run *run)
{
    static const char *const defaults[][2] = {
        /* A receiver that fell behind would read the log, whatever strategy was named. */
        { "receiver.lag", "block" },
        /* The log is new, so no cursor can account for what an output already holds. */
        { "receiver.from", "start" },
        /* Nothing restarts a daemon that has failed. */
        { "pipeline.reconnect_timeout", "0" },
    };
    if (run->conf->sender.on_eof == ON_EOF_KEEP_OPEN) {
        error_format(&run->error, -EINVAL, "a run lasts until its stream ends; use end");
        return conf_blame(run->conf, "sender.on_eof", &run->error);
    }
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (!conf_is_set(run->conf, defaults[i][0]) &&
            choose(run, defaults[i][0], defaults[i][1]) < 0)
            return error_code(&run->error);
    return 0;
}

static int prepare(struct run *run)
{
    const struct conf *conf = run->conf;
    json_t *survey = NULL;
    if (conf->broker.forward_strategy == FORWARD_PASSTHROUGH &&
        conf->broker.passthrough_receivers > 1) {
        error_format(&run->error, -EINVAL,
                     "a run has one receiver, so it would never start; use 1");
        return conf_blame(conf, "broker.passthrough_receivers", &run->error);
    }
    if (choose_defaults(run) < 0)
        return error_code(&run->error);
    json_t *settings = settings_of(run);
    if (settings == NULL ||
        ask(run, json_pack("{ss so}", "op", "survey", "settings", settings), &survey) < 0)
        return error_code(&run->error);
    run->total_bytes = (uint64_t)json_integer_value(json_object_get(survey, "input_bytes"));
    int status = choose_address(run, json_string_value(json_object_get(survey, "rdma_host")));
    json_decref(survey);
    if (status == 0 && strcmp(conf->pipeline.network_protocol, "shm") != 0)
        status = make_key(run);
    return status == 0 && conf_persists(&conf->broker) ? make_log(run) : status;
}

static json_t *field(const struct run *run, const char *program, const char *key)
{
    return json_object_get(json_object_get(run->daemons, program), key);
}

static const char *stall_of(const struct run *run, const char *program)
{
    const char *stall = json_string_value(json_object_get(field(run, program, "stats"), "stall"));
    return stall != NULL ? stall : stall_defs[STALL_NONE].name;
}

static bool has_exited(const struct run *run, const char *program)
{
    return json_is_false(field(run, program, "running"));
}

static bool has_failed(const struct run *run, const char *program)
{
    return has_exited(run, program) &&
           (json_integer_value(field(run, program, "exit_status")) != 0 ||
            strcmp(program, "brokerd") == 0);
}

/* Repeats a daemon's lines; with `label`, only those that have it. */
static void show_messages(const struct run *run, const char *program, const char *label)
{
    const char *text = json_string_value(field(run, program, "messages"));
    for (size_t length = 0; text != NULL && *text != '\0';
         text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (label == NULL || memmem(text, length, label, strlen(label)) != NULL)
            fprintf(stderr, "%.*s\n", (int)length, text);
    }
}

static int explain_exit(struct run *run, const char *program)
{
    int signal = (int)json_integer_value(field(run, program, "signal"));
    int status = (int)json_integer_value(field(run, program, "exit_status"));
    const char *messages = json_string_value(field(run, program, "messages"));
    const char *cause = messages == NULL ? NULL : strstr(messages, ": error: ");
    if (signal != 0 || cause == NULL)
        show_messages(run, program, NULL);
    if (signal != 0)
        return error_set(&run->error, -EINTR, "%s was killed by SIG%s", program,
                         sigabbrev_np(signal));
    run->is_usage_error = status == EXIT_USAGE;
    if (cause == NULL)
        return error_set(&run->error, -EIO, "%s exited early, with status %d", program, status);
    cause += strlen(": error: ");
    return error_set(&run->error, -EIO, "%s failed: %.*s", program, (int)strcspn(cause, "\n"),
                     cause);
}

/* One daemon's end brings down the others, so the likeliest first cause is looked for first. */
static int check_daemons(struct run *run)
{
    if (*run->plan->is_interrupted)
        return error_set(&run->error, -EINTR, "interrupted");
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        uint64_t silence_ns = (uint64_t)json_integer_value(field(run, programs[i], "silence_ns"));
        if (json_integer_value(field(run, programs[i], "signal")) != 0)
            return explain_exit(run, programs[i]);
        if (silence_ns > run->conf->pipeline.peer_timeout_ns + 2 * STATS_HEARTBEAT_NS)
            return error_set(&run->error, -ETIMEDOUT, "%s has not run for %s", programs[i],
                             format_duration(silence_ns).text);
    }
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        if (has_failed(run, programs[i]))
            return explain_exit(run, programs[i]);
    if (strcmp(stall_of(run, "brokerd"), stall_defs[STALL_DISK_FULL].name) == 0)
        return error_set(&run->error, -ENOSPC,
                         "the log's disk is full; send less, or choose another broker.log_dir");
    return 0;
}

static int poll_daemons(struct run *run, int wait_ms)
{
    return ask(run, json_pack("{ss si}", "op", "poll", "wait_ms", wait_ms), &run->daemons);
}

static int await(struct run *run, bool (*is_reached)(const struct run *run), int poll_ms)
{
    do {
        if (poll_daemons(run, poll_ms) < 0 || check_daemons(run) < 0)
            return error_code(&run->error);
    } while (!is_reached(run));
    return 0;
}

static int start(struct run *run, const char *program)
{
    return ask(
        run,
        json_pack("{ss ss so}", "op", "start", "program", program, "settings", settings_of(run)),
        NULL);
}

static bool broker_is_ready(const struct run *run)
{
    return json_is_true(field(run, "brokerd", "ready"));
}

static bool receiver_is_attached(const struct run *run)
{
    return daemon_counter(run->daemons, "sinkd", "links") > 0;
}

static bool is_over(const struct run *run)
{
    const char *stall = stall_of(run, "srcd");
    if (run->plan->on_progress != NULL)
        run->plan->on_progress(daemon_counter(run->daemons, "sinkd", "bytes_delivered"),
                               run->total_bytes,
                               strcmp(stall, stall_defs[STALL_NONE].name) == 0 ? NULL : stall);
    return has_exited(run, "srcd") && has_exited(run, "sinkd");
}

static int drive(struct run *run)
{
    if (start(run, "brokerd") < 0 || await(run, broker_is_ready, STARTING_POLL_MS) < 0 ||
        choose(run, "broker.address", daemon_fact(run->daemons, "brokerd", "address")) < 0 ||
        start(run, "sinkd") < 0 || await(run, receiver_is_attached, STARTING_POLL_MS) < 0 ||
        start(run, "srcd") < 0 || await(run, is_over, RUNNING_POLL_MS) < 0 ||
        ask(run, json_pack("{ss}", "op", "stop"), NULL) < 0 || poll_daemons(run, 0) < 0)
        return error_code(&run->error);
    if (json_integer_value(field(run, "brokerd", "exit_status")) != 0)
        return explain_exit(run, "brokerd");
    return result_check_totals(run->conf, run->daemons, &run->error);
}

int run_pipeline(const struct run_plan *plan, json_t **result)
{
    struct run run = { .plan = plan, .conf = plan->conf };
    int status = agent_start_local(&run.agent, &run.error);
    if (status == 0) {
        status = prepare(&run);
        run.is_usage_error = status < 0;
        status = status < 0 ? status : drive(&run);
        agent_dismiss(&run.agent);
    }
    if (plan->on_progress != NULL)
        plan->on_progress(0, 0, NULL);
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        show_messages(&run, programs[i], ": warning: ");
        if (status < 0 && !run.is_usage_error && !*plan->is_interrupted)
            show_messages(&run, programs[i], ": error: ");
    }
    *result = status == 0 ? result_of_run(run.conf, run.daemons, plan->keeps_log)
                          : result_of_failure(run.conf, &run.error);
    json_decref(run.daemons);
    return status == 0 ? EXIT_SUCCESS : run.is_usage_error ? EXIT_USAGE : EXIT_FAILURE;
}
