#include "client/receiver/direct_client.h"

#include "client/dialer.h"

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    struct direct_client *direct = link->owner;
    inlet_attach_direct(direct->inlet, link);
    task_defer(direct->host->core, direct->wake);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct direct_client *direct = link->owner;
    direct->link = NULL;
    direct->rail += link->ending == ENDING_LOST || link->ending == ENDING_NEVER_CONNECTED;
    direct->has_worked = redial_link_lasted(link);
    link_explain(link, why, "the sender", &direct->loss);
    task_defer(direct->host->core, direct->wake);
}

/* Port 0 stands for a rail that the sender does not have. */
static int make_plan(struct direct_client *direct, const char *addresses, struct error *err)
{
    struct rail_plan all = { .locals = direct->broker->locals };
    struct rail_plan *plan = &direct->plan;
    plan->remotes.count = plan->locals.count = 0;
    if (address_parse_list(&all.remotes, addresses, "", err) < 0)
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
    return direct->host->find_transport(plan->remotes.items[0].scheme, &plan->transport, err);
}

int direct_client_dial(struct direct_client *direct, struct hello hello, const struct start *start,
                       struct error *err)
{
    static const struct link_events events = { .on_welcome = on_welcome, .on_closed = on_closed };
    const struct role_host *host = direct->host;
    const struct link_setup setup = { host->core, &host->conf->pipeline, &events, direct,
                                      host->stats };
    if (make_plan(direct, start->direct_addresses, err) < 0)
        return error_prefix(err, "the sender's address");
    hello.role = PEER_DIRECT;
    hello.ticket = start->ticket;
    direct->link = link_dial(&setup, &direct->plan, direct->rail, &hello);
    return 0;
}
