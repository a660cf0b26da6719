#include "client/lookup.h"

#include "host/interfaces.h"

static int find_local(const struct lookup *lookup, const struct address *remote,
                      struct address *local, struct error *err)
{
    struct address given = { 0 };
    text_format(given.host, sizeof(given.host), "%s", lookup->bind);
    if (address_resolve_numeric(&given, err) == 0 &&
        given.socket.ss_family != remote->socket.ss_family)
        return error_set(err, -EINVAL,
                         "%s cannot reach %s; list a NIC for each of the broker's addresses",
                         given.host, remote->host);
    return interface_address(local, lookup->bind, remote, err);
}

/* The error that is kept is that of the address which got furthest. */
static void note_fault(struct lookup *lookup, enum lookup_fault fault, const struct error *err)
{
    if (fault <= lookup->fault)
        return;
    lookup->fault = fault;
    lookup->error = *err;
}

static void consider(struct lookup *lookup, const struct address *remote)
{
    const struct transport *transport = lookup->transport;
    bool binds = lookup->bind[0] != '\0';
    struct error err;
    if (lookup->probes && transport->check != NULL && transport->check(remote, &err) < 0) {
        note_fault(lookup, LOOKUP_NO_DEVICE, &err);
    } else if (binds &&
               find_local(lookup, remote, &lookup->locals.items[lookup->locals.count], &err) < 0) {
        note_fault(lookup, LOOKUP_NO_NIC, &err);
    } else {
        lookup->remotes.items[lookup->remotes.count++] = *remote;
        lookup->locals.count += binds;
    }
}

bool lookup_run(struct lookup *lookup)
{
    struct address_list found;
    lookup->remotes.count = lookup->locals.count = 0;
    lookup->fault = LOOKUP_NO_NAME;
    if (address_resolve_all(&lookup->remote, &found, &lookup->error) < 0)
        return false;
    /* On a local transport only the port matters. */
    for (unsigned i = 0; i < (lookup->transport->is_local ? 1 : found.count); i++)
        consider(lookup, &found.items[i]);
    return lookup->remotes.count > 0;
}
