#include "weir/doctor/checks.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/receiver/setup.h"
#include "client/sender/setup.h"
#include "conf/options.h"
#include "daemon/allocate.h"
#include "payload/input.h"
#include "payload/output.h"

const char *const finding_status_names[FINDING_COUNT] = { "ok", "warning", "failed" };

void checks_add_finding(struct checks *checks, enum finding_status status, const char *check,
                        const char *format, ...)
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
    JSON_EACH(earlier, checks->findings)
        is_new &= !json_equal(earlier, finding);
    if (is_new)
        json_array_append(checks->findings, finding);
    json_decref(finding);
}

static void note_error(struct checks *checks, const char *check, const struct error *err,
                       const char *fix)
{
    bool has_fix = strstr(err->text, "; ") != NULL;
    checks_add_finding(checks, FINDING_FAILED, check, "%s%s%s", err->text, has_fix ? "" : "; ",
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
static void resolve_listeners(struct checks *checks, struct endpoint_list *list, const char *key,
                              const struct transport *beside)
{
    struct error err;
    if (endpoints_read(list, checks->conf, key, beside, &err) < 0) {
        list->count = 0;
        note_error(checks, "address", &err, "correct it");
    }
    for (struct endpoint *endpoint = list->items; endpoint < list->items + list->count;
         endpoint++) {
        if (endpoint_check_reach(endpoint, key, &err) < 0)
            checks_add_finding(checks, FINDING_WARNING, "address", "%s", err.text);
        endpoint->address = address_in_numbers(&endpoint->address);
    }
}

static void examine_listener(struct checks *checks, const struct endpoint *endpoint,
                             const char *key)
{
    struct error err;
    if (!is_here(endpoint))
        checks_add_finding(checks, FINDING_FAILED, "address",
                           "%s is not this host's; correct %s, or give an interface that address",
                           endpoint->address.host, key);
    if (checks->key_is_good && endpoint_check_trust(endpoint, checks->conf, &err) < 0)
        note_error(checks, "key", &err, "set pipeline.key_file");
}

static void set_up_broker(struct checks *checks)
{
    struct role_setup *setup = &checks->setups[ROLE_BROKER];
    struct endpoint_list all = { 0 };
    struct error err;
    resolve_listeners(checks, &all, "broker.address", NULL);
    for (unsigned i = 0; i < all.count; i++)
        setup->is_used |= !checks->roles_are_named && is_here(&all.items[i]);
    for (unsigned i = 0; setup->is_used && i < all.count; i++) {
        examine_listener(checks, &all.items[i], "broker.address");
        setup->locals.items[setup->locals.count++] = all.items[i];
    }
    if (setup->is_used &&
        destination_read(&setup->broker, checks->conf,
                         (struct destination_keys){ .connect = "broker.address" }, false, &err) < 0)
        setup->broker.plan.transport = NULL;
}

static void set_up_client(struct checks *checks, struct role_setup *setup,
                          struct destination_keys keys)
{
    struct error err;
    if (!setup->is_used)
        return;
    if (destination_read(&setup->broker, checks->conf, keys, false, &err) < 0) {
        setup->broker.plan.transport = NULL;
        note_error(checks, "address", &err, "correct it");
        return;
    }
    for (unsigned i = 0; i < rail_plan_count(&setup->broker.plan); i++) {
        struct endpoint *local = &setup->locals.items[setup->locals.count];
        local->transport = setup->broker.plan.transport;
        if (destination_find_local(&setup->broker.plan, i, &local->address))
            setup->locals.count++;
        else
            checks_add_finding(
                checks, FINDING_FAILED, "address",
                "no route leads to %s; bring up an interface in its subnet, or correct the "
                "broker's address",
                rail_plan_remote(&setup->broker.plan, i)->host);
    }
}

static void examine_key(struct checks *checks, struct conf *conf)
{
    struct error err;
    checks->key_is_good = (checks->setups[ROLE_BROKER].is_used ? conf_load_broker_keys
                                                               : conf_load_key)(conf, &err) == 0;
    if (!checks->key_is_good)
        note_error(checks, "key", &err, "give a file made by \"weir keygen\"");
    else if (conf->pipeline.keyring != NULL)
        checks_add_finding(checks, FINDING_OK, "key", "%s", conf->pipeline.key_file);
}

static void examine_path(struct checks *checks, const char *key,
                         int (*check)(const struct conf *conf, struct error *err))
{
    const char *name = strchr(key, '.') + 1;
    const char *value = option_text(option_find(key), checks->conf);
    struct error err;
    if (check(checks->conf, &err) < 0)
        note_error(checks, name, &err, "correct it");
    else if (conf_is_set(checks->conf, key))
        checks_add_finding(checks, FINDING_OK, name, "%s", value);
    else
        checks_add_finding(checks, FINDING_WARNING, name,
                           "%s by default, which a systemd unit refuses; set %s", value, key);
}

/* Where the sender listens in passthrough. */
static void examine_direct_addresses(struct checks *checks)
{
    struct endpoint_list endpoints = { 0 };
    if (checks->conf->sender.address[0] != '\0')
        resolve_listeners(checks, &endpoints, "sender.address",
                          checks->setups[ROLE_SENDER].broker.plan.transport);
    for (unsigned i = 0; i < endpoints.count; i++)
        examine_listener(checks, &endpoints.items[i], "sender.address");
}

/* One file serves every host, so these are looked for only where their role was named. */
static void examine_own_parts(struct checks *checks)
{
    if (checks->setups[ROLE_SENDER].is_used) {
        examine_path(checks, "sender.input", input_check);
        examine_direct_addresses(checks);
    }
    if (checks->setups[ROLE_RECEIVER].is_used)
        examine_path(checks, "receiver.output", output_check);
}

static json_t *make_report(const struct checks *checks)
{
    json_t *roles = json_array();
    bool ok = true;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (checks->setups[role].is_used)
            json_array_append_new(roles, json_string(role_defs[role].name));
    JSON_EACH(finding, checks->findings)
        ok &= strcmp(json_find_text(finding, "status"), finding_status_names[FINDING_FAILED]) != 0;
    return json_pack("{sb so so}", "ok", ok, "roles", roles, "findings", checks->findings);
}

json_t *checks_run(struct conf *conf, unsigned roles)
{
    struct checks *checks = allocate(1, sizeof(*checks));
    checks->conf = conf;
    checks->roles_are_named = roles != 0;
    checks->findings = json_array();
    roles = roles != 0 ? roles : ROLE_BIT(ROLE_SENDER) | ROLE_BIT(ROLE_RECEIVER);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        checks->setups[role].is_used = (roles & ROLE_BIT(role)) != 0;

    examine_key(checks, conf);
    if (checks->setups[ROLE_BROKER].is_used || !checks->roles_are_named)
        set_up_broker(checks);
    set_up_client(checks, &checks->setups[ROLE_SENDER], sender_destination_keys);
    set_up_client(checks, &checks->setups[ROLE_RECEIVER], receiver_destination_keys);
    if (checks->roles_are_named)
        examine_own_parts(checks);
    examine_fabric(checks);
    examine_memory(checks);
    examine_numa(checks);
    if (checks->setups[ROLE_BROKER].is_used && conf_persists(&conf->broker))
        examine_disk(checks);
    examine_broker(checks);
    json_t *report = make_report(checks);
    free(checks);
    return report;
}
