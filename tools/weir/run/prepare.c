/* What a run chooses and makes before its daemons start: addresses, a key and log folders. */
#include <math.h>
#include <string.h>

#include "conf/options.h"
#include "conf/workload.h"
#include "conf/zeromq.h"
#include "daemon/allocate.h"
#include "payload/sizes.h"
#include "weir/hosts/clocks.h"
#include "weir/hosts/network.h"
#include "weir/run/gpus.h"
#include "weir/run/mix.h"
#include "weir/run/period.h"

int run_choose(struct run *run, const char *key, const char *value)
{
    return conf_set(run->conf, key, value, RUN_ORIGIN, &run->error);
}

void run_choose_own(struct run *run, size_t instance, const char *key, const char *value)
{
    json_object_set_new(json_array_get(run->record.own_settings, instance), key,
                        json_string(value));
}

/* Other hosts get the run's own key in place of these. */
static bool is_weirs_key(const char *option)
{
    return strstr(option, "key_file") != NULL && strcmp(option, "cluster.etcd_key_file") != 0;
}

static json_t *describe(const struct run *run, size_t instance)
{
    const json_t *own = json_array_get(run->record.own_settings, instance);
    json_t *settings = json_array();
    for (size_t i = 0; i < option_count; i++) {
        const struct setting *setting = &run->conf->settings[i];
        const char *value = json_string_value(json_object_get(own, options[i].name));
        if ((setting->origin != NULL || value != NULL) &&
            !(run->hosts->is_cluster && is_weirs_key(options[i].name)))
            json_array_append_new(
                settings, json_pack("{ss ss ss}", "key", options[i].name, "value",
                                    value != NULL ? value : setting->text, "origin",
                                    setting->origin != NULL ? setting->origin : RUN_ORIGIN));
    }
    return json_pack("{so ss so}", "number", json_count(instance), "role",
                     role_defs[run->record.layout.instances[instance].role].name, "settings",
                     settings);
}

int run_ask_about(struct run *run, const char *op, unsigned roles, bool only_first)
{
    for (size_t i = 0; i < run->record.layout.count; i++) {
        const struct instance *instance = &run->record.layout.instances[i];
        struct host *host = &run->hosts->items[instance->host];
        if ((roles & ROLE_BIT(instance->role)) == 0 || (only_first && host->request != NULL))
            continue;
        if (host->request == NULL)
            host->request = json_pack("{ss s[]}", "op", op, "daemons");
        json_array_append_new(json_find(host->request, "daemons"), describe(run, i));
    }
    return hosts_ask(run->hosts, &run->error);
}

static int check_text(struct run *run)
{
    for (size_t i = 0; i < option_count; i++) {
        const struct setting *setting = &run->conf->settings[i];
        json_t *both = json_pack("[s s?]", setting->text, setting->origin);
        if (both == NULL) {
            error_format(&run->error, -EILSEQ, "weir run takes only UTF-8; rename the file");
            return conf_blame(run->conf, options[i].name, &run->error);
        }
        json_decref(both);
    }
    return 0;
}

static int choose_addresses(struct run *run)
{
    struct address_list list;
    char text[ADDRESSES_MAX * ADDRESS_TEXT_BYTES];
    if (network_choose(run->hosts, run->conf, run->plan->is_quiet, &list, &run->error) < 0 ||
        run_choose(run, "sender.connect", "") < 0 || run_choose(run, "receiver.connect", "") < 0)
        return error_code(&run->error);
    for (size_t i = 0; i < run->record.layout.brokers; i++) {
        struct address_list own = list;
        network_assign_ports(run->hosts, &run->hosts->items[run->record.layout.instances[i].host],
                             &own);
        run_choose_own(run, i, "broker.address", address_format_list(text, sizeof(text), &own));
    }
    return run_choose(run, "pipeline.network_protocol", list.items[0].scheme);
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
static uint64_t log_bytes_needed(const struct run *run, uint64_t total_bytes)
{
    const struct shape shape = conf_shape(&run->conf->sender_to_broker);
    if (total_bytes == UINT64_MAX)
        return 0;
    double messages = (double)divide_up(total_bytes, sizes_of(run->conf).median);
    double batches = ceil(messages / shape.batch_messages);
    uint64_t padding =
        shape.batch_bytes > 32 * KIB ? 2 * BLOCK_BYTES : BLOCK_BYTES / shape.window + 64;
    double records =
        (double)total_bytes + messages * sizeof(struct message) + batches * (double)padding;
    if (records > (double)run->conf->broker.retention.bytes)
        records = (double)run->conf->broker.retention.bytes;
    double spare = (double)min_u64(run->conf->broker.segment_size, max_u64(total_bytes, 16 * MIB));
    double bytes = 1.02 * records + 2 * spare;
    return bytes < (double)INT64_MAX ? (uint64_t)bytes : INT64_MAX;
}

/* A cluster gives its brokers about as many replicas each, of any of the streams. */
static uint64_t log_bytes_of_broker(const struct run *run, size_t broker)
{
    const struct layout *layout = &run->record.layout;
    uint64_t bytes = 0;
    for (size_t stream = 0; run->stream_bytes != NULL && stream < layout->streams; stream++)
        if (layout->replicas > 0 || layout_broker(layout, stream) == broker)
            bytes = min_u64(bytes + log_bytes_needed(run, run->stream_bytes[stream]), INT64_MAX);
    return layout->replicas > 0 ? bytes / layout->brokers * layout->replicas : bytes;
}

static int make_logs(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    for (size_t i = 0; i < layout->brokers; i++) {
        struct host *host = &run->hosts->items[layout->instances[i].host];
        if (host->request == NULL)
            host->request =
                json_pack("{ss ss s[] sb}", "op", "make_logs", "parent", run->conf->broker.log_dir,
                          "bytes", "keep", run->plan->keeps_log);
        json_array_append_new(json_find(host->request, "bytes"),
                              json_count(log_bytes_of_broker(run, i)));
    }
    if (hosts_ask(run->hosts, &run->error) < 0)
        return conf_blame(run->conf, "broker.log_dir", &run->error);
    for (size_t i = 0; i < layout->brokers; i++) {
        const json_t *reply = run->hosts->items[layout->instances[i].host].reply;
        json_t *folders = json_find(reply, "log_dirs");
        const char *folder = json_find_text(json_array_get(folders, 0), "");
        run_choose_own(run, i, "broker.log_dir", folder);
        if (i == 0 && run_choose(run, "broker.log_dir", folder) < 0)
            return error_code(&run->error);
        json_array_remove(folders, 0);
    }
    run->record.file_system =
        json_incref(json_find(run->hosts->items[layout->instances[0].host].reply, "file_system"));
    return 0;
}

/* The run's ports may face a network, and nobody else has any business with them. */
static int begin(struct run *run)
{
    const struct pipeline_conf *pipeline = &run->conf->pipeline;
    struct hosts *hosts = run->hosts;
    char key[KEY_DIGITS + 1] = "";
    bool needs_key = strcmp(pipeline->network_protocol, "tls") == 0 ||
                     (!pipeline->trust_network && strcmp(pipeline->network_protocol, "shm") != 0);
    if ((hosts->is_cluster || (pipeline->key_file[0] == '\0' && needs_key)) &&
        key_invent(key, &run->error) < 0)
        return error_code(&run->error);
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++)
        host->request = json_pack("{ss so ss}", "op", "begin", "clock_offset_ns",
                                  json_count(host->clock_offset_ns), "key", key);
    return hosts_ask(hosts, &run->error);
}

static int check_streams_can_end(struct run *run)
{
    const struct conf *conf = run->conf;
    if (zeromq_is_named(conf->sender.input)) {
        error_format(&run->error, -EINVAL,
                     "a run lasts until its stream ends, and ZeroMQ has no end; give it to srcd");
        return conf_blame(conf, "sender.input", &run->error);
    }
    if (conf->sender.on_eof == ON_EOF_KEEP_OPEN) {
        error_format(&run->error, -EINVAL, "a run lasts until its stream ends; use end");
        return conf_blame(conf, "sender.on_eof", &run->error);
    }
    if (conf->broker.forward_strategy == FORWARD_PASSTHROUGH &&
        conf->broker.passthrough_receivers > run->record.layout.copies) {
        error_format(&run->error, -EINVAL,
                     "the run has fewer for each stream, so it would never start; use %zu, or more "
                     "--receivers",
                     run->record.layout.copies);
        return conf_blame(conf, "broker.passthrough_receivers", &run->error);
    }
    return 0;
}

static int choose_defaults(struct run *run)
{
    const struct conf *conf = run->conf;
    char copies[24];
    char replicas[24];
    const char *const defaults[][2] = {
        /* A receiver that fell behind would read the log, whatever strategy was named. */
        { "receiver.lag", "block" },
        /* The log is new, so no cursor can account for what an output already holds. */
        { "receiver.from", "start" },
        /* A run measures, so with no input it generates one. */
        { "sender.input", "generate" },
        /* Nothing restarts a daemon that has failed, but a cluster may move a stream. */
        { "pipeline.reconnect_timeout", run->record.layout.replicas == 0 ? "0" : NULL },
        /* A slow follower would drop out, whatever number of replicas was named. */
        { "cluster.min_replicas",
          run->record.layout.replicas > 0
              ? text_format(replicas, sizeof(replicas), "%zu", run->record.layout.replicas)
              : NULL },
        { "broker.passthrough_receivers", conf_has_mix(conf) ? NULL : copies },
        { "sender.bind", run->hosts->interfaces },
        { "receiver.bind", run->hosts->interfaces },
    };
    text_format(copies, sizeof(copies), "%zu", run->record.layout.copies);
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (defaults[i][1] != NULL && !conf_is_set(conf, defaults[i][0]) &&
            run_choose(run, defaults[i][0], defaults[i][1]) < 0)
            return error_code(&run->error);
    return 0;
}

static int check_paths(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    if (run_ask_about(run, "check", ROLE_BIT(ROLE_SENDER), false) < 0)
        return error_code(&run->error);
    run->stream_bytes = allocate(layout->streams, sizeof(*run->stream_bytes));
    for (size_t i = 0; i < layout->streams; i++) {
        size_t host = layout->instances[layout_sender(layout, i)].host;
        json_t *sizes = json_find(run->hosts->items[host].reply, "input_bytes");
        run->stream_bytes[i] = bytes_to_send(
            &run->conf->sender, (uint64_t)json_integer_value(json_array_get(sizes, 0)));
        json_array_remove(sizes, 0);
    }
    return run_ask_about(run, "check", ROLE_BIT(ROLE_BROKER) | ROLE_BIT(ROLE_RECEIVER), false);
}

int run_prepare(struct run *run)
{
    struct layout *layout = &run->record.layout;
    bool is_mix = conf_has_mix(run->conf);
    if ((is_mix ? mix_lay_out(run)
                : layout_make(layout, &run->plan->wanted, replicas_asked(run->conf), run->hosts,
                              &run->error)) < 0)
        return error_code(&run->error);
    run->record.own_settings = json_array();
    while (json_array_size(run->record.own_settings) < layout->count)
        json_array_append_new(run->record.own_settings, json_object());
    gpus_assign(run);
    if ((!is_mix && check_streams_can_end(run) < 0) || choose_defaults(run) < 0 ||
        check_text(run) < 0 || (!is_mix && (run_assign_paths(run) < 0 || check_paths(run) < 0)) ||
        (layout->brokers > 0 && choose_addresses(run) < 0))
        return error_code(&run->error);
    if (clocks_measure(run->hosts, &run->error) < 0 || begin(run) < 0 ||
        (layout->replicas > 0 && run_prepare_cluster(run) < 0) ||
        (run->hosts->is_cluster && run_ask_about(run, "examine", ROLE_BIT(ROLE_BROKER), true) < 0))
        return error_code(&run->error);
    return layout->brokers > 0 && conf_persists(&run->conf->broker) ? make_logs(run) : 0;
}
