/* Addresses as people write them, [scheme://]host:port, and as the system wants them. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"

#define SCHEME_BYTES 32
#define HOST_BYTES 256
#define ADDRESS_TEXT_BYTES 320
#define ADDRESSES_MAX 16

struct address {
    char scheme[SCHEME_BYTES];
    char host[HOST_BYTES];
    uint16_t port;                  /* 0 asks a listener for any free port */
    struct sockaddr_storage socket; /* set by address_resolve() and address_from_socket() */
};

struct address_list {
    struct address items[ADDRESSES_MAX];
    unsigned count;
};

struct address_text {
    char text[ADDRESS_TEXT_BYTES];
};

/* `scheme` is for an address that names none. */
int address_parse(struct address *address, const char *text, const char *scheme, struct error *err);
/* Addresses separated by commas. */
int address_parse_list(struct address_list *list, const char *text, const char *scheme,
                       struct error *err);

/*
 * Gives the host's addresses, up to ADDRESSES_MAX, in the system's order. Each keeps the name in
 * `host`. Looking up a name may block, and so a core leaves it to a helper.
 */
int address_resolve_all(const struct address *address, struct address_list *found,
                        struct error *err);
/* Takes the first of those. */
int address_resolve(struct address *address, struct error *err);
/* Fails for a name, and so never blocks. */
int address_resolve_numeric(struct address *address, struct error *err);
/* Whether the host has to be looked up, so that what it stands for may change. */
bool address_is_name(const struct address *address);

static inline bool address_is_resolved(const struct address *address)
{
    return address->socket.ss_family != AF_UNSPEC;
}

/* A resolved address with its host in numbers. */
struct address address_in_numbers(const struct address *address);

void address_from_socket(struct address *address, const char *scheme,
                         const struct sockaddr *socket);
void address_set_port(struct address *address, uint16_t port);
bool address_is_wildcard(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_same_host(const struct address *a, const struct address *b);
socklen_t address_socket_bytes(const struct address *address);
struct address_text address_format(const struct address *address);
/* As address_parse_list() takes it. Returns `out`. */
char *address_format_list(char *out, size_t size, const struct address_list *list);
