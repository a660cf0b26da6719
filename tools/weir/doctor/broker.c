/* Whether the broker answers on each rail, and takes this host's key. */
#include <string.h>

#include "client/operator.h"
#include "host/runtime.h"
#include "weir/doctor/checks.h"

static void note_absence(struct checks *checks, const struct rail_plan *plan,
                         const struct error *why)
{
    const struct address *remote = &plan->remotes.items[0];
    char way[128] = "with the same WEIR_RUNTIME_DIR, which for a unit is " SYSTEM_RUNTIME_DIR;
    if (!plan->transport->is_local)
        text_format(way, sizeof(way), "and that the firewalls let port %u through%s", remote->port,
                    plan->transport->needs_device ? " (for RoCE, UDP 4791)" : "");
    checks_add_finding(checks, FINDING_FAILED, "broker",
                       "%.*s; start brokerd on %s, or check there with rdma-stat that it runs, %s",
                       (int)strcspn(why->text, ";"), why->text, remote->host, way);
}

/* Returns whether it answers. */
static bool ask(struct checks *checks, const struct destination *rail)
{
    const struct address *remote = &rail->plan.remotes.items[0];
    const struct address_text address = address_format(remote);
    struct error err;
    struct operator_client client;
    if (operator_open(&client, checks->conf, rail, &err) < 0) {
        checks_add_finding(checks, FINDING_FAILED, "broker", "%s", err.text);
        return false;
    }
    json_t *streams = operator_ask(&client, REQUEST_LIST, checks->conf->pipeline.stream, "", &err);
    if (streams != NULL)
        checks_add_finding(checks, FINDING_OK, "broker", "it answers on %s, and has %zu stream%s",
                           address.text, json_object_size(streams),
                           plural(json_object_size(streams)));
    else if (client.was_heard)
        checks_add_finding(
            checks, FINDING_FAILED, "broker", "%s%s", err.text,
            strstr(err.text, "; ") != NULL
                ? ""
                : "; check that it is a brokerd of this release, with the same pipeline.key_file");
    else if (checks->setups[ROLE_BROKER].is_used)
        checks_add_finding(checks, FINDING_WARNING, "broker",
                           "none runs on %s yet; start it, as with \"systemctl start brokerd\"",
                           address.text);
    else
        note_absence(checks, &rail->plan, &err);
    bool has_answer = streams != NULL;
    json_decref(streams);
    operator_close(&client);
    return has_answer;
}

bool examine_rails(struct checks *checks, const struct destination *broker, json_t *asked)
{
    const struct rail_plan *plan = &broker->plan;
    bool has_answer = false;
    for (unsigned i = 0; plan->transport != NULL && i < rail_plan_count(plan); i++) {
        const struct address *remote = rail_plan_remote(plan, i);
        const struct address *local = rail_plan_local(plan, i);
        struct destination rail;
        char key[2 * ADDRESS_TEXT_BYTES];
        struct error already_noted;
        text_format(key, sizeof(key), "%s %s", address_format(remote).text,
                    local != NULL ? local->host : "");
        if (json_object_get(asked, key) != NULL ||
            (plan->transport->check != NULL && plan->transport->check(remote, &already_noted) < 0))
            continue;
        json_object_set_new_nocheck(asked, key, json_true());
        destination_take_rail(&rail, broker, i);
        has_answer |= ask(checks, &rail);
    }
    return has_answer;
}

void examine_broker(struct checks *checks)
{
    if (!checks->key_is_good)
        return;
    json_t *asked = json_object();
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (!checks->setups[role].broker.is_seed)
            checks->setups[role].has_answer =
                examine_rails(checks, &checks->setups[role].broker, asked);
    examine_cluster(checks, asked);
    json_decref(asked);
}
