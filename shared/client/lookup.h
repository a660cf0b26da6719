/*
 * A lookup finds every address that one rail could be dialed at. It may block, and it holds all
 * that it needs, so it can run on a helper thread and outlast whoever asked for it.
 */
#pragma once

#include "transport/transport.h"

enum lookup_fault {
    LOOKUP_NO_NAME,   /* the host does not resolve */
    LOOKUP_NO_DEVICE, /* the transport cannot use what it resolves to */
    LOOKUP_NO_NIC,    /* `bind` cannot reach that */
};

struct lookup {
    const struct transport *transport;
    struct address remote;
    char bind[HOST_BYTES]; /* an interface or an address of this host, or empty */
    bool probes;           /* whether to ask the transport about each address */

    struct address_list remotes;
    struct address_list locals; /* one for each of those, if there is a `bind` */
    /* Where `remotes` is empty. */
    enum lookup_fault fault;
    struct error error;
};

/* The caller has set the first four fields. Returns whether there is an address to dial. */
bool lookup_run(struct lookup *lookup);
