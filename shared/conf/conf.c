#include "conf/conf.h"

#include <stdlib.h>
#include <string.h>

#include "base/name.h"
#include "base/units.h"
#include "conf/cluster.h"
#include "conf/options.h"
#include "conf/zeromq.h"

#define ENDLESS_INPUT "1024PiB"
#define SHORT_MESSAGE_BYTES 16
#define SHORT_MESSAGES_PER_BATCH 65536

static const struct setting *setting_of(const struct conf *conf, const char *key)
{
    const struct option_def *option = option_find(key);
    ASSERT(option != NULL);
    return &conf->settings[option - options];
}

/* A default takes no memory: its text is a constant, or that of the option which it follows. */
static void store_default(struct conf *conf, const struct option_def *option, const char *text)
{
    struct error err;
    if (option->follows != NULL)
        text = setting_of(conf, option->follows)->text;
    int status = option_store(option, conf, text, &err);
    ASSERT(status == 0);
    conf->settings[option - options].text = text;
}

static void release(const struct setting *setting)
{
    if (setting->origin != NULL) {
        free((void *)setting->text);
        free((void *)setting->origin);
    }
}

int conf_store(struct conf *conf, const struct option_def *option, const char *value,
               const char *origin, struct error *err)
{
    char *text = strdup(value);
    char *origin_copy = strdup(origin);
    int status = text == NULL || origin_copy == NULL ? error_no_memory(err)
                                                     : option_store(option, conf, text, err);
    if (status < 0) {
        free(text);
        free(origin_copy);
        return status;
    }
    release(&conf->settings[option - options]);
    conf->settings[option - options] = (struct setting){ text, origin_copy };
    for (size_t i = 0; i < option_count; i++)
        if (options[i].follows != NULL && conf->settings[i].origin == NULL &&
            strcmp(options[i].follows, option->name) == 0)
            store_default(conf, &options[i], NULL);
    return 0;
}

void conf_init(struct conf *conf)
{
    *conf = (struct conf){ 0 };
    for (size_t i = 0; i < option_count; i++)
        store_default(conf, &options[i], options[i].preset);
}

int conf_copy(struct conf *copy, const struct conf *conf, struct error *err)
{
    conf_init(copy);
    for (size_t i = 0; i < option_count; i++) {
        const struct setting *setting = &conf->settings[i];
        if (setting->origin == NULL)
            store_default(copy, &options[i], setting->text);
        else if (conf_store(copy, &options[i], setting->text, setting->origin, err) < 0)
            return error_code(err);
    }
    return 0;
}

void conf_destroy(struct conf *conf)
{
    for (size_t i = 0; i < option_count; i++)
        release(&conf->settings[i]);
    if (conf->pipeline.keyring != NULL)
        keyring_destroy(conf->pipeline.keyring);
    free(conf->pipeline.keyring);
    free(conf->pipeline.key_path);
}

int conf_set(struct conf *conf, const char *key, const char *value, const char *origin,
             struct error *err)
{
    const struct option_def *option = option_find(key);
    if (option == NULL) {
        option_unknown(key, err);
        return error_prefix(err, "%s", origin);
    }
    if (conf_store(conf, option, value, origin, err) < 0)
        return error_prefix(err, "%s: %s", origin, key);
    return 0;
}

int conf_assign(struct conf *conf, const char *assignment, struct error *err)
{
    const char *value = strchr(assignment, '=');
    if (value == NULL)
        return error_set(err, -EINVAL, "-s %.200s has no value; write -s KEY=VALUE", assignment);
    size_t length = strlen(++value);
    size_t quoted = length >= 2 && value[0] == '"' && value[length - 1] == '"';
    char *key = strndup(assignment, strcspn(assignment, " ="));
    char *bare = strndup(value + quoted, length - 2 * quoted);
    int status =
        key == NULL || bare == NULL ? error_no_memory(err) : conf_set(conf, key, bare, "-s", err);
    free(key);
    free(bare);
    return status;
}

void conf_take_reloaded(struct conf *conf, const struct conf *fresh)
{
    for (size_t i = 0; i < option_count; i++) {
        struct error err;
        if (!options[i].reloads || options[i].type == OPTION_TEXT || options[i].type == OPTION_LIST)
            continue;
        int status = option_store(&options[i], conf, fresh->settings[i].text, &err);
        ASSERT(status == 0);
    }
}

const char *conf_text(const struct conf *conf, const char *key)
{
    return setting_of(conf, key)->text;
}

int conf_check(const char *key, const char *value, struct error *err)
{
    struct conf scratch;
    return option_store(option_find(key), &scratch, value, err);
}

int conf_check_one_stream(const struct conf *conf, struct error *err)
{
    return name_check(conf->pipeline.stream, err) < 0 ? conf_blame(conf, "pipeline.stream", err)
                                                      : 0;
}

bool conf_is_set(const struct conf *conf, const char *key)
{
    return setting_of(conf, key)->origin != NULL;
}

static const char *origin_of(const struct conf *conf, const char *key)
{
    return conf_is_set(conf, key) ? setting_of(conf, key)->origin : "by default";
}

int conf_blame(const struct conf *conf, const char *key, struct error *err)
{
    if (conf_is_set(conf, key))
        return error_prefix(err, "%s: %s", origin_of(conf, key), key);
    return error_prefix(err, "%s", key);
}

struct shape conf_shape(const struct hop_conf *hop)
{
    return (struct shape){
        .batch_bytes = hop->message_size * hop->messages_per_batch,
        .message_bytes = (uint32_t)hop->message_size,
        .batch_messages = hop->messages_per_batch,
        .window = hop->max_concurrent_batches,
    };
}

struct shape conf_sender_shape(const struct conf *conf)
{
    struct shape shape = conf_shape(&conf->sender_to_broker);
    if (framing_varies(conf->sender.framing))
        shape.batch_messages = (uint32_t)max_u64(
            shape.batch_messages,
            min_u64(SHORT_MESSAGES_PER_BATCH, shape.batch_bytes / SHORT_MESSAGE_BYTES));
    return shape;
}

bool conf_generates(const struct sender_conf *sender)
{
    return strcmp(sender->input, "generate") == 0 && sender->manifest[0] == '\0';
}

struct share conf_share(const struct sender_conf *sender)
{
    struct share share;
    struct error err;
    int status = option_parse_share(sender->part, &share, &err);
    ASSERT(status == 0);
    return sender->distribution == DISTRIBUTION_PARTITIONED ? share : (struct share){ 0 };
}

/* A local time that was clear when it was set is unclear only if the host's zone has changed. */
struct from_conf conf_from(const struct receiver_conf *receiver)
{
    struct from_conf from;
    struct error err;
    int status = option_parse_from(receiver->from, &from, &err);
    ASSERT(status == 0 || status == -EDOM);
    return from;
}

struct until_conf conf_until(const struct receiver_conf *receiver)
{
    struct until_conf until;
    struct error err;
    int status = option_parse_until(receiver->until, &until, &err);
    ASSERT(status == 0 || status == -EDOM);
    return until;
}

struct rotation_conf conf_rotation(const struct receiver_conf *receiver)
{
    struct rotation_conf rotation;
    struct error err;
    int status = option_parse_rotation(receiver->rotate, &rotation, &err);
    ASSERT(status == 0);
    return rotation;
}

bool conf_keeps_cursor(const struct receiver_conf *receiver)
{
    return receiver->lag != LAG_SKIP && strcmp(receiver->output, "discard") != 0 &&
           !conf_is_member(receiver);
}

bool conf_is_member(const struct receiver_conf *receiver)
{
    return receiver->group[0] != '\0';
}

bool conf_has_cursor(const struct receiver_conf *receiver)
{
    return conf_keeps_cursor(receiver) || conf_is_member(receiver);
}

const char *conf_cursor_name(const struct receiver_conf *receiver)
{
    return conf_is_member(receiver) ? receiver->group : receiver->name;
}

bool conf_persists(const struct broker_conf *broker)
{
    return broker->forward_strategy != FORWARD_PASSTHROUGH || broker->passthrough_persist;
}

static int check_hop(const struct conf *conf, const struct hop_conf *hop, const char *group,
                     struct error *err)
{
    struct shape shape = conf_shape(hop);
    if (shape_is_valid(&shape))
        return 0;
    char size_key[64];
    char count_key[64];
    text_format(size_key, sizeof(size_key), "%s.message_size", group);
    text_format(count_key, sizeof(count_key), "%s.messages_per_batch", group);
    error_format(err, -ERANGE,
                 "%" PRIu32 " messages of %s make a batch of %s, which overflows the limit of %s; "
                 "lower %s or %s",
                 hop->messages_per_batch, format_size(hop->message_size).text,
                 format_size(shape.batch_bytes).text, format_size(BATCH_BYTES_MAX).text, count_key,
                 size_key);
    return conf_blame(conf, conf_is_set(conf, count_key) ? count_key : size_key, err);
}

static int check_passthrough(const struct conf *conf, struct error *err)
{
    const char *chosen_at = origin_of(conf, "broker.forward_strategy");
    if (conf->sender_to_broker.transfer_mode == MODE_RPC_INLINE) {
        error_format(err, -EINVAL,
                     "rpc_inline leaves receivers nothing to pull, and broker.forward_strategy is "
                     "passthrough (%s); use rdma_registered or rdma_direct",
                     chosen_at);
        return conf_blame(conf, "sender_to_broker.transfer_mode", err);
    }
    if (conf->sender_to_broker.message_size != conf->broker_to_receiver.message_size) {
        error_format(err, -EINVAL,
                     "%s differs from the %s of sender_to_broker.message_size, and "
                     "broker.forward_strategy is passthrough (%s); make the two sizes equal",
                     format_exact_size(conf->broker_to_receiver.message_size).text,
                     format_exact_size(conf->sender_to_broker.message_size).text, chosen_at);
        return conf_blame(conf, "broker_to_receiver.message_size", err);
    }
    return 0;
}

static int check_load(const struct conf *conf, struct error *err)
{
    const struct sender_conf *sender = &conf->sender;
    uint64_t max = conf->sender_to_broker.message_size;
    bool varies = sender->size_distribution != SIZES_FIXED;
    const char *key = varies ? "sender.size_distribution" : "sender.duration";
    if (!conf_generates(sender) && (varies || sender->duration_ns != FOREVER)) {
        error_format(
            err, -EINVAL,
            "it shapes only generated data, and sender.input is %.200s; leave out one of the two",
            sender->manifest[0] != '\0' ? "a manifest" : sender->input);
    } else if (varies && sender->framing != FRAMING_BYTES) {
        error_format(err, -EINVAL, "it cuts the messages itself; leave sender.framing at bytes");
    } else if (varies && (sender->size_min > max ||
                          (sender->size_median != 0 && (sender->size_median < sender->size_min ||
                                                        sender->size_median > max)))) {
        error_format(err, -ERANGE,
                     "its sizes are out of order; keep sender.size_min up to sender.size_median, "
                     "and that up to the message_size of %s",
                     format_exact_size(max).text);
    } else if (sender->burst > 0 && sender->rate == UNLIMITED) {
        key = "sender.burst";
        error_format(err, -EINVAL, "bursts come at a rate; set sender.rate too");
    } else {
        return 0;
    }
    return conf_blame(conf, key, err);
}

static int check_range(const struct conf *conf, struct error *err)
{
    const struct from_conf from = conf_from(&conf->receiver);
    const struct until_conf until = conf_until(&conf->receiver);
    bool is_reversed = from.time.kind == until.time.kind &&
                       moment_unix_ns(from.time, FOREVER) > moment_unix_ns(until.time, FOREVER);
    if (!is_reversed && (from.point != FROM_POSITION || from.position <= until.position))
        return 0;
    error_format(err, -ERANGE, "%.80s lies before receiver.from, which is %.80s; swap them",
                 conf->receiver.until, conf->receiver.from);
    return conf_blame(conf, "receiver.until", err);
}

static int check_member(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    const struct until_conf until = conf_until(receiver);
    const struct {
        bool is_wrong;
        const char *key;
        const char *why;
    } rules[] = {
        { receiver->lag != LAG_CATCH_UP, "receiver.lag",
          "a group neither drops messages nor holds the sender back; leave this out" },
        { conf_from(receiver).time.kind != MOMENT_NONE, "receiver.from",
          "a group cannot start at a time; give the position that \"weir stream read\" shows" },
        { until.time.kind != MOMENT_NONE || until.position != UINT64_MAX, "receiver.until",
          "a group works until the stream's end; leave this out" },
        { receiver->rotate[0] != '\0', "receiver.rotate",
          "those files are named by position, and a member's messages have no order; leave this "
          "out" },
        { receiver->overwrite, "receiver.overwrite",
          "a member's old file may be the only copy of what it finished; give it a new file" },
    };
    for (size_t i = 0; i < COUNT_OF(rules) && conf_is_member(receiver); i++) {
        if (rules[i].is_wrong) {
            error_format(err, -EINVAL, "receiver.group is set, and %s", rules[i].why);
            return conf_blame(conf, rules[i].key, err);
        }
    }
    return 0;
}

int conf_finish(struct conf *conf, struct error *err)
{
    const struct option_def *total = option_find("pipeline.total_data_bytes");
    if (!conf_is_set(conf, total->name))
        store_default(conf, total,
                      conf->sender.duration_ns != FOREVER ? ENDLESS_INPUT : total->preset);
    if (zeromq_is_named(conf->sender.input))
        conf->sender.on_eof = ON_EOF_KEEP_OPEN;
    if (check_hop(conf, &conf->sender_to_broker, "sender_to_broker", err) < 0 ||
        check_hop(conf, &conf->broker_to_receiver, "broker_to_receiver", err) < 0 ||
        check_load(conf, err) < 0 || check_range(conf, err) < 0 || check_member(conf, err) < 0 ||
        conf_finish_cluster(conf, err) < 0)
        return error_code(err);
    return conf->broker.forward_strategy == FORWARD_PASSTHROUGH ? check_passthrough(conf, err) : 0;
}
