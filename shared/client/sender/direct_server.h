/*
 * The direct server lets each receiver pull from the sender over a link of its own, in passthrough.
 * The broker admits a receiver by its ticket, and dismisses it when it loses that receiver.
 */
#pragma once

#include "client/client.h"
#include "hop/acceptor.h"
#include "hop/endpoint.h"
#include "hop/outlet.h"

struct direct_server {
    struct acceptor acceptor;
    const struct conf *conf;
    struct keyring keyring; /* the key of the link to the broker, and those that are made from it */
    struct outlet *outlet;
    struct listener *listeners[RAILS_MAX];
    unsigned listener_count;
    struct list peers;
    unsigned count;
    unsigned dismissed_count;
    bool has_listened;
    struct error failure; /* a receiver has found that the sender's own copy is wrong */
};

void direct_server_init(struct direct_server *server, const struct client_host *host,
                        struct outlet *outlet, struct task *wake);
/* Starts to listen, and tells the broker where. It may open again once it is empty. */
int direct_server_open(struct direct_server *server, const struct endpoint_list *direct_addresses,
                       struct link *broker, struct error *err);
int direct_server_on_frame(struct direct_server *server, const struct frame *frame,
                           struct error *err);
void direct_server_close(struct direct_server *server);

static inline bool direct_server_is_empty(const struct direct_server *server)
{
    return list_is_empty(&server->acceptor.links);
}
