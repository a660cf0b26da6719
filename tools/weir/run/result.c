#include "weir/run/result.h"

#include <string.h>

#include "conf/options.h"
#include "weir/common/provenance.h"
#include "weir/run/figures.h"
#include "weir/run/gpus.h"
#include "weir/run/replication.h"
#include "weir/run/stragglers.h"
#include "weir/run/verdict.h"
#include "weir/run/warnings.h"

static json_t *option_to_json(const struct option_def *option, const struct conf *conf)
{
    if (option_is_boolean(option, conf))
        return json_boolean(option_number(option, conf));
    if (option->type == OPTION_CHOICE || option->type == OPTION_TEXT || option->type == OPTION_LIST)
        return json_string(option_text(option, conf));
    if (option->word != NULL && option_number(option, conf) == option->word_value)
        return json_string(option->word);
    if (option->type == OPTION_TIME)
        return json_string(conf->settings[option - options].text);
    return json_integer((json_int_t)option_number(option, conf));
}

json_t *result_config(const struct conf *conf)
{
    json_t *groups = json_object();
    for (const struct option_def *option = options; option < options + option_count; option++) {
        json_t *group = groups;
        const char *name = option->name;
        for (const char *dot = NULL; (dot = strchr(name, '.')) != NULL; name = dot + 1) {
            char word[64];
            text_format(word, sizeof(word), "%.*s", (int)(dot - name), name);
            if (json_object_get(group, word) == NULL)
                json_object_set_new(group, word, json_object());
            group = json_object_get(group, word);
        }
        json_object_set_new(group, name, option_to_json(option, conf));
    }
    return groups;
}

json_t *result_head(const struct conf *conf, bool ok)
{
    json_t *head = provenance_add(
        json_pack("{si sb ss}", "schema", RESULT_SCHEMA, "ok", ok, "version", WEIR_VERSION));
    json_object_set_new(head, "transport", json_string(conf->pipeline.network_protocol));
    json_object_set_new(head, "config", result_config(conf));
    return head;
}

/* What was really used: the device, and the log with its engine. */
static void add_hardware(json_t *result, const struct run_plan *plan, const struct conf *conf,
                         const struct record *record)
{
    bool persists = conf_persists(&conf->broker);
    const char *direct_io = record_fact(record, 0, FACT_direct_io);
    json_merge(result,
               json_pack("{ss? ss sb}", "device",
                         record_fact(record, layout_sender(&record->layout, 0), FACT_device),
                         "log_dir", persists ? conf->broker.log_dir : "", "log_kept",
                         persists && plan->keeps_log));
    json_merge(
        json_find(result, "broker"),
        json_pack("{ss? so sO?}", "io_engine", record_fact(record, 0, FACT_io_engine), "direct_io",
                  direct_io == NULL ? json_null() : json_boolean(strcmp(direct_io, "true") == 0),
                  "file_system", record->file_system));
}

static json_t *host_to_json(const struct record *record, const struct period *run, size_t index)
{
    const struct host *host = &record->hosts->items[index];
    struct figures figures;
    json_t *entry = json_deep_copy(json_find(host->hello, "host"));
    json_merge(entry, json_pack("{ss sI so}", "label", host->name, "clock_offset_ns",
                                (json_int_t)host->clock_lead_ns, "clock_error_ns",
                                json_count(host->clock_error_ns)));
    figures_init(&figures, record, run->conf, index);
    json_merge(entry, figures_to_json(&figures, run));
    figures_destroy(&figures);
    return entry;
}

json_t *result_of_run(const struct run_plan *plan, const struct conf *conf,
                      const struct record *record)
{
    struct figures all;
    json_t *result = result_head(conf, true);
    json_t *hosts = json_array();
    figures_init(&all, record, conf, ALL_HOSTS);
    json_merge(result, figures_to_json(&all, &all.period));
    add_hardware(result, plan, conf, record);
    json_object_set_new(result, "gpus", gpus_to_json(record));
    json_object_set_new(result, "cluster", replication_to_json(record, conf));
    json_object_set_new(result, "verdict", verdict_of(&all.period, json_find(result, "cpu_quota")));
    json_object_set_new(result, "warnings", warnings_about(result, &all.period));
    json_object_set_new(result, "requirements", plan_check_requirements(plan, result));
    for (size_t i = 0; i < record->hosts->count; i++)
        json_array_append_new(hosts, host_to_json(record, &all.period, i));
    json_merge(result, stragglers_of(record, conf, hosts));
    json_object_set_new(result, "hosts", hosts);
    figures_destroy(&all);
    return result;
}

json_t *result_of_host(const json_t *result, const json_t *host)
{
    json_t *own = json_copy((json_t *)result);
    json_t *broker = json_copy(json_find(result, "broker"));
    json_object_update(broker, json_find(host, "broker"));
    json_object_update_existing(own, (json_t *)host);
    json_object_set_new(own, "gpus",
                        gpus_of_host(json_find(result, "gpus"), json_find_text(host, "label")));
    json_merge(own, json_pack("{so s[O]}", "broker", broker, "hosts", host));
    return own;
}

json_t *result_of_failure(const struct conf *conf, struct error *why)
{
    json_t *result = result_head(conf, false);
    json_object_set_new(result, "error", json_readable(why->text));
    return result;
}
