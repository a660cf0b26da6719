/* What a run chooses and makes before its daemons start: addresses, a key and a log folder. */
#include <math.h>
#include <string.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/diag.h"
#include "conf/options.h"
#include "payload/sizes.h"
#include "weir/run/internal.h"

#define ORIGIN "weir run"

int run_ask(struct run *run, json_t *request, json_t **reply)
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

int run_choose(struct run *run, const char *key, const char *value)
{
    return conf_set(run->conf, key, value, ORIGIN, &run->error);
}

json_t *run_settings(struct run *run)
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
    if (first.scheme[0] == '\0' && !run->plan->is_quiet)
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
    if (run_choose(run, "pipeline.network_protocol", scheme) < 0 ||
        run_choose(run, "sender.connect", "") < 0 || run_choose(run, "receiver.connect", "") < 0)
        return error_code(&run->error);
    return run_choose(run, "broker.address", address_format_list(text, sizeof(text), &list));
}

/* Gives UINT64_MAX where that depends on the speed. */
static uint64_t bytes_to_send(const struct sender_conf *sender, uint64_t input_bytes)
{
    if (sender->duration_ns == FOREVER)
        return input_bytes;
    double paced = (double)sender->rate * clock_seconds(sender->duration_ns);
    return sender->rate == UNLIMITED     ? UINT64_MAX
           : paced < (double)input_bytes ? max_u64((uint64_t)paced, 1)
                                         : input_bytes;
}

/* Records and segments are padded, and the segment after the last is reserved ahead. */
static uint64_t log_bytes_needed(const struct run *run)
{
    const struct shape shape = conf_shape(&run->conf->sender_to_broker);
    if (run->total_bytes == UINT64_MAX)
        return 0;
    double messages = (double)divide_up(run->total_bytes, sizes_of(run->conf).median);
    double batches = ceil(messages / shape.batch_messages);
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
        run_ask(run,
                json_pack("{ss ss sI sb}", "op", "make_log", "parent", run->conf->broker.log_dir,
                          "bytes", (json_int_t)log_bytes_needed(run), "keep", run->plan->keeps_log),
                &reply);
    if (status == 0)
        status =
            run_choose(run, "broker.log_dir", json_string_value(json_object_get(reply, "log_dir")));
    else
        conf_blame(run->conf, "broker.log_dir", &run->error);
    run->record.file_system = json_incref(json_find(reply, "file_system"));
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
    int status = run_ask(run, json_pack("{ss}", "op", "make_key"), &reply);
    if (status == 0)
        status =
            run_choose(run, "pipeline.key_file", json_string_value(json_object_get(reply, "path")));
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
            run_choose(run, defaults[i][0], defaults[i][1]) < 0)
            return error_code(&run->error);
    return 0;
}

int run_prepare(struct run *run)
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
    json_t *settings = run_settings(run);
    if (settings == NULL ||
        run_ask(run, json_pack("{ss so}", "op", "survey", "settings", settings), &survey) < 0)
        return error_code(&run->error);
    run->total_bytes = bytes_to_send(&conf->sender, json_find_count(survey, "input_bytes"));
    run->record.host = json_incref(json_find(survey, "host"));
    int status = choose_address(run, json_string_value(json_object_get(survey, "rdma_host")));
    json_decref(survey);
    if (status == 0 && strcmp(conf->pipeline.network_protocol, "shm") != 0)
        status = make_key(run);
    return status == 0 && conf_persists(&conf->broker) ? make_log(run) : status;
}
