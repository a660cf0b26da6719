/* An shm address is the socket shm-PORT.sock in the runtime folder. Its host means nothing. */
#pragma once

#include "transport/socket/socket.h"

int endpoint_listen(struct listener **out, struct core *core, const struct address *address,
                    struct error *err);
void endpoint_unlisten(struct listener *listener);
void endpoint_connect(struct socket_channel *socket, uint16_t port, const uint8_t *greeting);
