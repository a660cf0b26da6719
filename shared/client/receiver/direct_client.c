#include "client/receiver/direct_client.h"

#include "client/dialer.h"
#include "client/gpu_site.h"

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
    direct->rail +=
        link->ending == ENDING_NEVER_CONNECTED || why->code == -ENETDOWN || why->code == -ETIMEDOUT;
    direct->silences = why->code == -ETIMEDOUT ? direct->silences + 1 : 0;
    direct->has_worked = dialer_link_lasted(link);
    link_explain(link, why, "the sender", &direct->loss);
    task_defer(direct->host->core, direct->wake);
}

/* It leaves by the same NICs as the link to the broker. One with no address yet is replaced. */
static void list_locals(struct address_list *locals, const struct link *broker, unsigned count)
{
    for (locals->count = 0; locals->count < count; locals->count++) {
        const struct address *local = rail_plan_local(broker->plan, locals->count);
        locals->items[locals->count] = *(
            address_is_resolved(local) ? local : rail_plan_local(broker->plan, broker->first_rail));
    }
}

/* Port 0 stands for a rail that the sender does not have. */
static int make_plan(struct direct_client *direct, const struct link *broker, const char *addresses,
                     struct error *err)
{
    struct rail_plan all = { 0 };
    struct rail_plan *plan = &direct->plan;
    plan->remotes.count = plan->locals.count = 0;
    list_locals(&all.locals, broker, direct->bind_count);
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

/* A receiver that chose an encrypted link takes no payload over a network in the clear. */
static int check_secrecy(const struct rail_plan *plan, const struct link *broker, struct error *err)
{
    if (!broker->transport->encrypts || plan->transport->encrypts || plan->transport->is_local)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "%s is not encrypted, and in passthrough the payload would come from there; "
                     "give the sender a sender.address with %s://, or the broker another "
                     "forward_strategy",
                     address_format(&plan->remotes.items[0]).text, broker->transport->scheme);
}

static void use_key(struct direct_client *direct, const struct key *key)
{
    keyring_init(&direct->keyring, &(struct key_set){ { *key }, 1 });
}

int direct_client_on_key(struct direct_client *direct, const struct link *broker,
                         const struct frame *frame, struct error *err)
{
    struct key key = { .is_set = true };
    if (!broker->key.is_set || !frame_read(frame, key.bytes, sizeof(key.bytes)))
        return frame_unexpected(frame, err);
    if (link_seal_key(broker, key.bytes, err) < 0)
        return error_code(err);
    use_key(direct, &key);
    direct->keyed_link = broker->greeting.link;
    return 0;
}

int direct_client_dial(struct direct_client *direct, const struct link *broker, struct hello hello,
                       const struct start *start, struct error *err)
{
    static const struct link_events events = { .on_welcome = on_welcome, .on_closed = on_closed };
    const struct client_host *host = direct->host;
    const struct link_setup setup = { host->core, &host->conf->pipeline, &events,
                                      direct,     host->stats,           &direct->keyring };
    if (!id_equal(direct->keyed_link, broker->greeting.link))
        use_key(direct, &broker->key);
    if (make_plan(direct, broker, start->direct_addresses, err) < 0 ||
        check_secrecy(&direct->plan, broker, err) < 0)
        return error_prefix(err, "the sender's address");
    gpu_site_mark_rails(direct->gpu_site, &direct->plan);
    hello.role = PEER_DIRECT;
    hello.ticket = start->ticket;
    /* If the link to the broker has moved to another rail, that one works. */
    if (broker->first_rail != direct->broker_rail)
        direct->rail = direct->broker_rail = broker->first_rail;
    if ((direct->link = link_dial(&setup, &direct->plan, direct->rail, &hello)) == NULL)
        return error_no_memory(err);
    link_limit_wait_for_rail(direct->link, direct->silences, false);
    return 0;
}
