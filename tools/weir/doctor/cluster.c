/* Whether etcd answers, whether a cluster's brokers reach one another, and whether they suffice. */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "daemon/allocate.h"
#include "hop/patterns.h"
#include "weir/cluster/broker_calls.h"
#include "weir/doctor/checks.h"

static int take_census(const struct conf *conf, const char *url, struct census *census,
                       struct error *err)
{
    struct conf one;
    struct cluster_register known;
    if (conf_copy(&one, conf, err) == 0 && conf_set(&one, "cluster.etcd", url, "-s", err) == 0) {
        /* Before the first broker's start, it answers and holds no cluster. */
        if (register_open(&known, &one, err) == 0 &&
            (register_take_census(&known, census, err) == 0 || census->brokers != NULL))
            err->code = 0;
        register_close(&known);
    }
    conf_destroy(&one);
    return err->code;
}

/* Each member is asked, since a broker would hide one that is down. The census is the first's. */
static void examine_etcd(struct checks *checks, struct census *census)
{
    json_t *failures = require_memory(json_array());
    bool has_answer = false;
    for (const char *at = checks->conf->cluster.etcd; *(at += strspn(at, ", \t")) != '\0';) {
        char url[ADDRESS_TEXT_BYTES];
        struct census other = { 0 };
        struct error err;
        size_t length = strcspn(at, ", \t");
        text_format(url, sizeof(url), "%.*s", (int)length, at);
        at += length;
        if (take_census(checks->conf, url, has_answer ? &other : census, &err) < 0) {
            json_array_append_new(failures, json_readable(err.text));
        } else {
            checks_add_finding(checks, FINDING_OK, "etcd", "it answers at %s", url);
            has_answer = true;
        }
        census_destroy(&other);
    }
    JSON_EACH(failure, failures)
        checks_add_finding(checks, has_answer ? FINDING_WARNING : FINDING_FAILED, "etcd", "%s%s",
                           json_string_value(failure),
                           strstr(json_string_value(failure), "; ") != NULL
                               ? ""
                               : "; start that member of etcd, or correct cluster.etcd");
    json_decref(failures);
}

static void take_brokers(struct census *census, const json_t *standing)
{
    const json_t *peers = json_find(standing, "brokers");
    census->brokers = allocate(json_array_size(peers) + 1, sizeof(*census->brokers));
    JSON_EACH(peer, peers) {
        struct listed_broker *broker = &census->brokers[census->broker_count++];
        struct broker_entry *entry = &broker->entry;
        text_format(broker->name, sizeof(broker->name), "%s", json_find_text(peer, "name"));
        text_format(entry->host, sizeof(entry->host), "%s", json_find_text(peer, "host"));
        text_format(entry->addresses, sizeof(entry->addresses), "%s",
                    json_find_text(peer, "addresses"));
        entry->identity = identity_parse(json_find_text(peer, "identity"));
        entry->is_draining = json_is_true(json_find(peer, "is_draining"));
    }
}

/* Clients have no way to etcd, so their host learns of the brokers from one of them. */
static void ask_for_brokers(struct checks *checks, const struct destination *way,
                            struct census *census)
{
    struct operator_client client;
    struct error err;
    if (census->brokers != NULL || way->plan.transport == NULL ||
        operator_open(&client, checks->conf, way, &err) < 0)
        return;
    json_t *standing = operator_ask(&client, REQUEST_STANDING, ANY_STREAM, "", &err);
    if (standing != NULL)
        take_brokers(census, standing);
    else if (way->is_seed)
        checks_add_finding(checks, FINDING_FAILED, "cluster", "%s%s", err.text,
                           strstr(err.text, "; ") != NULL ? "" : "; check cluster.brokers");
    json_decref(standing);
    operator_close(&client);
}

static bool sees_up(const struct broker_call *from, const struct broker_call *to)
{
    JSON_EACH(peer, json_find(from->standing, "brokers"))
        if (identity_parse(json_find_text(peer, "identity")) == to->broker->entry.identity)
            return json_is_true(json_find(peer, "is_up"));
    return false;
}

static void note_absence(struct checks *checks, const struct broker_calls *calls,
                         const struct broker_call *call)
{
    const char *why = call->failure.text;
    bool is_seen = false;
    for (size_t i = 0; i < calls->count; i++)
        is_seen |= sees_up(&calls->items[i], call);
    if (is_seen || call->was_heard)
        checks_add_finding(checks, FINDING_FAILED, "cluster",
                           "%s runs, and this host cannot use it: %.*s; any stream may move there, "
                           "so check the route, the firewalls and pipeline.key_file",
                           call->broker->name, (int)strcspn(why, ";"), why);
    else
        checks_add_finding(checks, FINDING_WARNING, "cluster",
                           "%s is down: %.*s; start it, or run \"weir cluster remove %s\"",
                           call->broker->name, (int)strcspn(why, ";"), why, call->broker->name);
}

/* Returns whether all is well with it. */
static bool examine_member(struct checks *checks, const struct broker_calls *calls,
                           const struct broker_call *call)
{
    bool is_well = json_is_true(json_find(call->standing, "has_etcd"));
    if (!is_well)
        checks_add_finding(checks, FINDING_FAILED, "cluster",
                           "%s has lost etcd, and without it no stream starts or fails over; run "
                           "\"weir doctor\" on its host",
                           call->broker->name);
    for (const struct broker_call *to = calls->items; to < calls->items + calls->count; to++) {
        if (!broker_call_is_up(to) || sees_up(call, to))
            continue;
        checks_add_finding(checks, FINDING_FAILED, "cluster",
                           "%s does not reach %s at %s; check the route and the firewalls between "
                           "them, and that they have the same pipeline.key_file",
                           call->broker->name, to->broker->name, to->broker->entry.addresses);
        is_well = false;
    }
    return is_well;
}

static void examine_room(struct checks *checks, const struct broker_calls *calls)
{
    json_t *hosts = require_memory(json_object());
    unsigned replicas = 0;
    unsigned least = 0;
    unsigned count = 0;
    broker_calls_find_settings(calls, checks->conf, &replicas, &least);
    for (const struct broker_call *at = calls->items; at < calls->items + calls->count; at++) {
        if (!broker_call_is_up(at) || at->broker->entry.is_draining)
            continue;
        json_object_set_new_nocheck(hosts, at->broker->entry.host, json_null());
        count++;
    }
    size_t host_count = json_object_size(hosts);
    json_decref(hosts);
    bool is_first = calls->count == 0; /* so this is a check before the first start */
    if (count < least)
        checks_add_finding(checks, is_first ? FINDING_WARNING : FINDING_FAILED, "replicas",
                           "%u broker%s can take a stream, and none starts on fewer than %u "
                           "(cluster.min_replicas); start more brokers",
                           count, plural(count), least);
    else if (count < replicas)
        checks_add_finding(checks, FINDING_WARNING, "replicas",
                           "%u broker%s can take a stream, and cluster.replicas is %u; start more "
                           "brokers",
                           count, plural(count), replicas);
    else if (host_count < replicas)
        checks_add_finding(checks, FINDING_WARNING, "replicas",
                           "a stream's %u replicas share %zu host%s, and would fail together; run "
                           "the brokers on %u hosts",
                           replicas, host_count, plural(host_count), replicas);
    else
        checks_add_finding(checks, FINDING_OK, "replicas", "%u, on %u broker%s and %zu host%s",
                           replicas, count, plural(count), host_count, plural(host_count));
}

static void examine_members(struct checks *checks, const struct census *census, json_t *asked)
{
    struct broker_calls calls;
    size_t up_count = 0;
    bool are_well = true;
    broker_calls_make(&calls, checks->conf, census->brokers, census->broker_count);
    for (const struct broker_call *call = calls.items; call < calls.items + calls.count; call++) {
        if (!broker_call_is_up(call)) {
            note_absence(checks, &calls, call);
            continue;
        }
        up_count++;
        examine_rails(checks, &call->destination, asked);
        are_well &= examine_member(checks, &calls, call);
    }
    if (are_well && up_count > 1)
        checks_add_finding(checks, FINDING_OK, "cluster", "%zu brokers reach etcd and one another",
                           up_count);
    examine_room(checks, &calls);
    broker_calls_end(&calls);
}

void examine_cluster(struct checks *checks, json_t *asked)
{
    struct census census = { 0 };
    if (checks->setups[ROLE_BROKER].is_used && checks->conf->cluster.etcd[0] != '\0')
        examine_etcd(checks, &census);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (checks->setups[role].broker.is_seed || checks->setups[role].has_answer)
            ask_for_brokers(checks, &checks->setups[role].broker, &census);
    if (census.brokers != NULL)
        examine_members(checks, &census, asked);
    census_destroy(&census);
}
