#include "client/receiver/direct_client.h"

#include "client/dialer.h"

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct tap *tap = link->owner;
    inlet_attach_direct(tap->inlet, link);
    task_defer(tap->host->core, tap->wake);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct tap *tap = link->owner;
    tap->link = NULL;
    tap->rail += link->ending == ENDING_LOST || link->ending == ENDING_NEVER_CONNECTED;
    tap->has_worked = redial_link_lasted(link);
    link_explain(link, why, "the sender", &tap->loss);
    task_defer(tap->host->core, tap->wake);
}

/* Port 0 stands for a rail that the sender does not have. */
static int make_plan(struct tap *tap, const char *source, struct error *err)
{
    struct rail_plan all = { .locals = tap->broker->locals };
    struct rail_plan *plan = &tap->plan;
    plan->remotes.count = plan->locals.count = 0;
    if (address_parse_list(&all.remotes, source, "", err) < 0)
        return error_code(err);
    for (unsigned i = 0; i < rail_plan_count(&all); i++) {
        if (rail_plan_remote(&all, i)->port == 0)
            continue;
        if (rail_plan_local(&all, i) != NULL)
            plan->locals.items[plan->locals.count++] = *rail_plan_local(&all, i);
        plan->remotes.items[plan->remotes.count] = *rail_plan_remote(&all, i);
        if (address_resolve_numeric(&plan->remotes.items[plan->remotes.count++], err) < 0)
            return error_code(err);
    }
    if (plan->remotes.count == 0)
        return error_set(err, -ERROR_PROTOCOL, "it has no port");
    return tap->host->find_transport(plan->remotes.items[0].scheme, &plan->transport, err);
}

int tap_dial(struct tap *tap, struct hello hello, const struct start *start, struct error *err)
{
    static const struct link_events events = { .on_welcome = on_welcome, .on_closed = on_closed };
    const struct role_host *host = tap->host;
    const struct link_setup setup = { host->core, &host->conf->pipeline, &events, tap,
                                      host->stats };
    if (make_plan(tap, start->direct_addresses, err) < 0)
        return error_prefix(err, "the sender's address");
    hello.role = PEER_DIRECT;
    hello.ticket = start->ticket;
    tap->link = link_dial(&setup, &tap->plan, tap->rail, &hello);
    return 0;
}
