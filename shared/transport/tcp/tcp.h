/* The tcp transport: the owner answers a pull straight from the exposed buffer. */
#pragma once

#include "transport/socket/socket.h"

extern const struct transport tcp_transport;

/* The rest is for tls, which is tcp with a layer. */
void tcp_on_connected(struct socket_channel *socket);
bool tcp_on_packet(struct socket_channel *socket, uint32_t type, const uint8_t *body, size_t bytes);
int tcp_listen_as(struct listener **out, struct core *core, const struct transport *transport,
                  const struct address *address, socket_layer_fn *make_layer, struct error *err);
/* Takes the layer over, also when memory has run out and it gives NULL. */
struct channel *tcp_connect_as(const struct socket_kind *kind, struct socket_layer *layer,
                               const struct address *address, const uint8_t *greeting,
                               const struct channel_setup *setup);
struct exposure *tcp_expose(struct channel *channel, const struct exposure_request *request);
void tcp_revoke(struct exposure *exposure);
void tcp_pull(struct channel *channel, struct pull *pull);
