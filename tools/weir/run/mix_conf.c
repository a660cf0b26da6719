/* Which settings a mix can have. */
#include <string.h>

#include "conf/options.h"
#include "conf/workload.h"
#include "weir/mix/target.h"
#include "weir/run/mix.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* A file may well list a key at its default. */
static bool is_changed(const struct conf *conf, const struct option_def *option)
{
    const struct setting *setting = &conf->settings[option - options];
    struct quantity room;
    return setting->origin != NULL && strcmp(setting->origin, RUN_ORIGIN) != 0 &&
           (option->preset == NULL ||
            strcmp(option_format(option, conf, &room), option->preset) != 0);
}

static int check_no_mix(const struct conf *conf, struct error *err)
{
    for (const struct option_def *option = options; option < options + option_count; option++) {
        if (starts_with(option->name, "workload.") && is_changed(conf, option)) {
            error_format(err, -EINVAL, "it is for a mix; set workload.mix too, as put:30,get:70");
            return conf_blame(conf, option->name, err);
        }
    }
    return 0;
}

static int check_broker(const struct conf *conf, struct error *err)
{
    const struct retention_conf *retention = &conf->broker.retention;
    const char *key = conf->broker.forward_strategy == FORWARD_PASSTHROUGH
                          ? "broker.forward_strategy"
                      : retention->bytes != UNLIMITED       ? "broker.retention.bytes"
                      : retention->age_ns != FOREVER        ? "broker.retention.age"
                      : retention->total_bytes != UNLIMITED ? "broker.retention.total_bytes"
                                                            : NULL;
    if (key == NULL)
        return 0;
    error_format(err, -EINVAL,
                 "a mix must be able to read each object from the log until it deletes it; leave "
                 "this out");
    return conf_blame(conf, key, err);
}

static int check_no_gpu(const struct conf *conf, struct error *err)
{
    if (conf->sender.gpu[0] == '\0' && conf->receiver.gpu[0] == '\0')
        return 0;
    error_format(err, -EINVAL, "a mix keeps its objects in the host's memory; leave this out");
    return conf_blame(conf, conf->sender.gpu[0] != '\0' ? "sender.gpu" : "receiver.gpu", err);
}

static int check_flags(const struct layout_options *wanted, struct error *err)
{
    if (wanted->counts[ROLE_SENDER] == 0 && wanted->counts[ROLE_RECEIVER] == 0 &&
        wanted->path_template == NULL && wanted->sender_ids == NULL)
        return 0;
    return error_set(err, -EINVAL,
                     "a mix has no senders or receivers of its own; leave out their flags, and set "
                     "workload.concurrency");
}

int mix_finish_conf(const struct run_plan *plan, struct conf *conf, struct error *err)
{
    struct mix_target target;
    struct mix mix;
    if (!conf_has_mix(conf))
        return check_no_mix(conf, err);
    if (workload_read_target(conf, &target, err) < 0 || workload_read_mix(conf, &mix, err) < 0 ||
        check_flags(&plan->wanted, err) < 0 || check_no_gpu(conf, err) < 0 ||
        (target.kind == TARGET_BROKER && check_broker(conf, err) < 0))
        return error_code(err);
    if (plan->duration_ns != 0)
        return conf_set(conf, "workload.duration", format_exact_duration(plan->duration_ns).text,
                        "--duration", err);
    if (conf->workload.operations != OPERATIONS_UNLIMITED &&
        !conf_is_set(conf, "workload.duration"))
        return conf_set(conf, "workload.duration", "forever", RUN_ORIGIN, err);
    if (conf->workload.operations != OPERATIONS_UNLIMITED || conf->workload.duration_ns != FOREVER)
        return 0;
    error_format(err, -EINVAL, "the mix would never end; give a time, or set workload.operations");
    return conf_blame(conf, "workload.duration", err);
}

json_t *mix_unused_keys(const struct conf *conf)
{
    char keys[ERROR_TEXT_BYTES] = "";
    for (const struct option_def *option = options; option < options + option_count; option++) {
        const char *key = option->name;
        bool is_used = broker_target_takes(key) || starts_with(key, "workload.") ||
                       starts_with(key, "broker.") || starts_with(key, "cluster.");
        if (!is_used && is_changed(conf, option) &&
            strcmp(conf->settings[option - options].origin, "--duration") != 0)
            text_append(keys, sizeof(keys), "%s%s", keys[0] != '\0' ? ", " : "", key);
    }
    return keys[0] != '\0' ? json_sprintf("These keys have no effect on a mix: %s.", keys) : NULL;
}
