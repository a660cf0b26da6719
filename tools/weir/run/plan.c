#include "weir/run/plan.h"

#include <string.h>

#include "base/clock.h"
#include "payload/input.h"
#include "payload/output.h"
#include "weir/run/mix.h"
#include "weir/run/period.h"

void plan_init(struct run_plan *plan)
{
    *plan = (struct run_plan){ .files = json_array(), .start_delay_ns = START_DELAY_DEFAULT };
    conf_init(&plan->conf);
}

void plan_destroy(struct run_plan *plan)
{
    conf_destroy(&plan->conf);
    json_decref(plan->files);
}

int plan_require(struct run_plan *plan, const char *text, metric_finder_fn *find, struct error *err)
{
    if (plan->requirement_count == REQUIREMENTS_MAX)
        return error_set(err, -E2BIG, "give --require at most %d times", REQUIREMENTS_MAX);
    if (requirement_parse(&plan->requirements[plan->requirement_count++], text, find, err) < 0)
        return error_prefix(err, "--require %.200s", text);
    return 0;
}

static int take_start_delay(struct run_plan *plan, const char *text, struct error *err)
{
    plan->start_delay_ns = START_DELAY_AUTO;
    if (strcmp(text, "auto") == 0)
        return 0;
    if (parse_duration(text, &plan->start_delay_ns, err) < 0)
        return error_prefix(err, "--start-delay");
    return plan->start_delay_ns <= 3600 * SECOND
               ? 0
               : error_set(err, -ERANGE, "--start-delay: give at most an hour");
}

int plan_take_flag(struct run_plan *plan, int flag, const char *value, struct error *err)
{
    static const char *const counts[] = { "--senders", "--brokers", "--receivers" };
    if (flag >= FLAG_OWN && flag < FLAG_AFTER_DISCOVERY) {
        discovery_take_flag(&plan->discovery, flag, value);
        return 0;
    }
    switch (flag) {
    case FLAG_SENDERS:
    case FLAG_BROKERS:
    case FLAG_RECEIVERS:
        return flags_count(counts[flag - FLAG_SENDERS], value, 1, SENDERS_MAX,
                           &plan->wanted.counts[flag - FLAG_SENDERS], err);
    case FLAG_PATH_TEMPLATE:
        plan->wanted.path_template = value;
        return 0;
    case FLAG_SENDER_IDS:
        plan->wanted.sender_ids = value;
        return 0;
    case FLAG_START_DELAY:
        return take_start_delay(plan, value, err);
    case 's':
        return conf_assign(&plan->conf, value, err);
    case FLAG_DURATION:
        if (parse_duration(value, &plan->duration_ns, err) < 0)
            return error_prefix(err, "--duration");
        return plan->duration_ns > 0
                   ? 0
                   : error_set(err, -EINVAL, "--duration is 0; give a time such as 10s");
    case FLAG_WARMUP:
        return parse_duration(value, &plan->warmup_ns, err) < 0 ? error_prefix(err, "--warmup") : 0;
    case FLAG_REQUIRE:
        return plan_require(plan, value, metric_find, err);
    default:
        json_array_append_new(plan->files, json_string_nocheck(value));
        return conf_load_file(&plan->conf, value, err);
    }
}

static bool is_listed(const char *path, const char *list)
{
    for (char item[PATH_MAX]; path_list_next(&list, item);)
        if (path_is_same_file(path, item))
            return true;
    return false;
}

int plan_check_free(const struct run_plan *plan, const char *path, struct error *err)
{
    const struct conf *conf = &plan->conf;
    if (path_is_same_file(path, input_path(conf)) || path_is_same_file(path, output_path(conf)))
        return error_set(err, -EINVAL, "%s is also the run's input or output; give another file",
                         path);
    bool is_read =
        path_is_same_file(path, conf->pipeline.key_file) ||
        is_listed(path, conf->broker.extra_key_files) ||
        is_listed(path, conf->broker.read_key_files) ||
        path_is_same_file(path, conf->sender.manifest) ||
        path_is_same_file(path, conf->sender.exclude_file) ||
        (plan->discovery.hosts_file != NULL && path_is_same_file(path, plan->discovery.hosts_file));
    JSON_EACH(file, plan->files)
        is_read |= path_is_same_file(path, json_string_value(file));
    return is_read ? error_set(err, -EINVAL,
                               "%s is also a file that the run reads; give another file", path)
                   : 0;
}

/* A file may be that of a cluster in use, which a run must keep out of. */
static int leave_other_cluster(struct conf *conf, struct error *err)
{
    static const char *const keys[] = { "cluster.brokers", "broker.advertise", "cluster.etcd" };
    for (size_t i = 0; i < COUNT_OF(keys) - (replicas_asked(conf) > 0); i++)
        if (conf_is_set(conf, keys[i]) && conf_set(conf, keys[i], "", "weir run", err) < 0)
            return error_code(err);
    return 0;
}

/* Even one replica makes a cluster, which conf_finish() cannot know until the run has an etcd. */
static int check_cluster(const struct conf *conf, struct error *err)
{
    if (replicas_asked(conf) == 0 || conf->broker.forward_strategy != FORWARD_PASSTHROUGH)
        return 0;
    error_format(err, -EINVAL,
                 "passthrough does not work in a cluster; use reload_from_file or "
                 "reuse_after_persist, or leave out cluster.replicas");
    return conf_blame(conf, "broker.forward_strategy", err);
}

int plan_make_conf(const struct run_plan *plan, const json_t *settings, struct conf *conf,
                   struct error *err)
{
    const char *key = NULL;
    const json_t *value = NULL;
    if (conf_copy(conf, &plan->conf, err) < 0)
        return error_code(err);
    if (plan->duration_ns != 0 &&
        conf_set(conf, "sender.duration",
                 format_exact_duration(clock_after(plan->warmup_ns, plan->duration_ns)).text,
                 "--duration", err) < 0)
        return error_code(err);
    json_object_foreach((json_t *)settings, key, value)
        if (conf_set(conf, key, json_string_value(value), "--vary", err) < 0)
            return error_code(err);
    if (conf->sender.duration_ns <= plan->warmup_ns) {
        error_format(err, -EINVAL, "it ends within the warm-up; make it longer");
        return conf_blame(conf, "sender.duration", err);
    }
    if (conf_check_one_stream(conf, err) < 0 || leave_other_cluster(conf, err) < 0 ||
        check_cluster(conf, err) < 0 || mix_finish_conf(plan, conf, err) < 0)
        return error_code(err);
    return conf_finish(conf, err);
}

json_t *plan_check_requirements(const struct run_plan *plan, const json_t *result)
{
    json_t *figures = metrics_of(result);
    json_t *judgements = json_array();
    for (const struct requirement *requirement = plan->requirements;
         requirement < plan->requirements + plan->requirement_count; requirement++) {
        const struct metric *metric = requirement->metric;
        json_array_append_new(
            judgements,
            json_pack("{ss ss sb}", "text", requirement->text, "measured",
                      unit_format_json(metric->unit, json_find(figures, metric->column)).text,
                      "is_met", requirement_is_met(requirement, figures)));
    }
    json_decref(figures);
    return judgements;
}
