#include "weir/doctor/exam.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "conf/options.h"
#include "payload/input.h"
#include "payload/output.h"

const char *const finding_status_names[FINDING_COUNT] = { "ok", "warning", "failed" };

void exam_note(struct exam *exam, enum finding_status status, const char *check, const char *format,
               ...)
{
    char text[2 * ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    char *fix = status != FINDING_OK ? strstr(text, "; ") : NULL;
    if (fix != NULL)
        *fix = '\0';
    json_t *finding = json_pack("{ss ss so so*}", "check", check, "status",
                                finding_status_names[status], "text", json_readable(text), "fix",
                                fix != NULL ? json_readable(fix + strlen("; ")) : NULL);
    bool is_new = true;
    JSON_EACH(earlier, exam->findings)
        is_new &= !json_equal(earlier, finding);
    if (is_new)
        json_array_append(exam->findings, finding);
    json_decref(finding);
}

static void note_error(struct exam *exam, const char *check, const struct error *err,
                       const char *fix)
{
    bool has_fix = strstr(err->text, "; ") != NULL;
    exam_note(exam, FINDING_FAILED, check, "%s%s%s", err->text, has_fix ? "" : "; ",
              has_fix ? "" : fix);
}

static bool is_here(const struct endpoint *endpoint)
{
    char interface[INTERFACE_NAME_BYTES];
    return endpoint->transport->is_local || address_is_wildcard(&endpoint->address) ||
           address_is_loopback(&endpoint->address) ||
           interface_name_of(interface, endpoint->address.host);
}

/* Gives each its address in numbers. */
static void resolve_listeners(struct exam *exam, struct endpoint_list *list, const char *key)
{
    struct error err;
    if (endpoints_resolve(list, exam->conf, key, false, &err) < 0) {
        list->count = 0;
        note_error(exam, "address", &err, "correct it");
    }
    for (struct endpoint *endpoint = list->items; endpoint < list->items + list->count;
         endpoint++) {
        const struct address named = endpoint->address;
        address_from_socket(&endpoint->address, named.scheme,
                            (const struct sockaddr *)&named.socket);
    }
}

static void examine_listener(struct exam *exam, const struct endpoint *endpoint, const char *key)
{
    struct error err;
    if (!is_here(endpoint))
        exam_note(exam, FINDING_FAILED, "address",
                  "%s is not this host's; correct %s, or give an interface that address",
                  endpoint->address.host, key);
    if (exam->key_is_good && endpoint_check_trust(endpoint, exam->conf, &err) < 0)
        note_error(exam, "key", &err, "set pipeline.key_file");
}

static void place_broker(struct exam *exam)
{
    struct site *site = &exam->sites[ROLE_BROKER];
    struct endpoint_list all = { 0 };
    struct error err;
    resolve_listeners(exam, &all, "broker.address");
    for (unsigned i = 0; i < all.count; i++)
        site->is_played |= !exam->roles_are_named && is_here(&all.items[i]);
    for (unsigned i = 0; site->is_played && i < all.count; i++) {
        examine_listener(exam, &all.items[i], "broker.address");
        site->locals.items[site->locals.count++] = all.items[i];
    }
    if (site->is_played &&
        endpoints_plan_rails(&site->broker, exam->conf, (struct rail_keys){ 0 }, false, &err) < 0)
        site->broker.transport = NULL;
}

static void place_caller(struct exam *exam, struct site *site, struct rail_keys keys)
{
    struct error err;
    if (!site->is_played)
        return;
    if (endpoints_plan_rails(&site->broker, exam->conf, keys, false, &err) < 0) {
        site->broker.transport = NULL;
        note_error(exam, "address", &err, "correct it");
        return;
    }
    for (unsigned i = 0; i < rail_plan_count(&site->broker); i++) {
        struct endpoint *local = &site->locals.items[site->locals.count];
        local->transport = site->broker.transport;
        if (endpoints_find_local(&site->broker, i, &local->address))
            site->locals.count++;
        else
            exam_note(exam, FINDING_FAILED, "address",
                      "no route leads to %s; bring up an interface in its subnet, or correct the "
                      "broker's address",
                      rail_plan_remote(&site->broker, i)->host);
    }
}

static void examine_key(struct exam *exam, struct conf *conf)
{
    struct error err;
    exam->key_is_good = conf_load_key(conf, &err) == 0;
    if (!exam->key_is_good)
        note_error(exam, "key", &err, "give a file made by \"weir keygen\"");
    else if (conf->pipeline.key.is_set)
        exam_note(exam, FINDING_OK, "key", "%s", conf->pipeline.key_file);
}

static void examine_path(struct exam *exam, const char *key,
                         int (*check)(const struct conf *conf, struct error *err))
{
    const char *name = strchr(key, '.') + 1;
    const char *value = option_text(option_find(key), exam->conf);
    struct error err;
    if (check(exam->conf, &err) < 0)
        note_error(exam, name, &err, "correct it");
    else if (conf_is_set(exam->conf, key))
        exam_note(exam, FINDING_OK, name, "%s", value);
    else
        exam_note(exam, FINDING_WARNING, name,
                  "%s by default, which a systemd unit refuses; set %s", value, key);
}

/* Where the sender listens in passthrough. */
static void examine_sources(struct exam *exam)
{
    struct endpoint_list sources = { 0 };
    if (exam->conf->sender.address[0] != '\0')
        resolve_listeners(exam, &sources, "sender.address");
    for (unsigned i = 0; i < sources.count; i++)
        examine_listener(exam, &sources.items[i], "sender.address");
}

/* One file serves every host, so these are looked for only where their role was named. */
static void examine_own_parts(struct exam *exam)
{
    if (exam->sites[ROLE_SENDER].is_played) {
        examine_path(exam, "sender.input", input_check);
        examine_sources(exam);
    }
    if (exam->sites[ROLE_RECEIVER].is_played)
        examine_path(exam, "receiver.output", output_check);
}

static json_t *make_report(const struct exam *exam)
{
    json_t *roles = json_array();
    bool ok = true;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (exam->sites[role].is_played)
            json_array_append_new(roles, json_string(role_defs[role].name));
    JSON_EACH(finding, exam->findings)
        ok &= strcmp(json_find_text(finding, "status"), finding_status_names[FINDING_FAILED]) != 0;
    return json_pack("{sb so so}", "ok", ok, "roles", roles, "findings", exam->findings);
}

json_t *exam_run(struct conf *conf, unsigned roles)
{
    struct exam *exam = allocate(1, sizeof(*exam));
    exam->conf = conf;
    exam->roles_are_named = roles != 0;
    exam->findings = json_array();
    roles = roles != 0 ? roles : ROLE_BIT(ROLE_SENDER) | ROLE_BIT(ROLE_RECEIVER);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        exam->sites[role].is_played = (roles & ROLE_BIT(role)) != 0;

    examine_key(exam, conf);
    if (exam->sites[ROLE_BROKER].is_played || !exam->roles_are_named)
        place_broker(exam);
    place_caller(exam, &exam->sites[ROLE_SENDER], sender_rail_keys);
    place_caller(exam, &exam->sites[ROLE_RECEIVER], receiver_rail_keys);
    if (exam->roles_are_named)
        examine_own_parts(exam);
    examine_fabric(exam);
    examine_memory(exam);
    examine_numa(exam);
    if (exam->sites[ROLE_BROKER].is_played && conf_persists(&conf->broker))
        examine_disk(exam);
    examine_broker(exam);
    json_t *report = make_report(exam);
    free(exam);
    return report;
}

void exam_list_providers(json_t *report)
{
    struct exam *exam = allocate(1, sizeof(*exam));
    struct error err;
    char text[ERROR_TEXT_BYTES];
    exam->findings = json_find(report, "findings");
    exam_note(exam, FINDING_OK, "ofi providers", "%s",
              transport_describe_providers(text, sizeof(text), &err) == 0
                  ? text
                  : text_format(text, sizeof(text), "none, which only an ofi address minds: %.900s",
                                err.text));
    free(exam);
}
