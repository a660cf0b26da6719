#include "base/address.h"

#include <ctype.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

#include "base/units.h"

static int malformed(const char *text, struct error *err)
{
    return error_set(err, -EINVAL,
                     "\"%.300s\" is not an address; write [scheme://]host:port, such as "
                     "\"verbs://10.0.0.1:7470\" or \"[::1]:7470\"",
                     text);
}

static bool copy_part(char *out, size_t size, const char *start, const char *end)
{
    if (end <= start || (size_t)(end - start) >= size)
        return false;
    text_format(out, size, "%.*s", (int)(end - start), start);
    return strpbrk(out, " \t/[],") == NULL;
}

int address_parse(struct address *address, const char *text, const char *scheme, struct error *err)
{
    *address = (struct address){ 0 };
    text_format(address->scheme, sizeof(address->scheme), "%s", scheme);
    const char *host = text + strspn(text, " \t");
    const char *separator = strstr(host, "://");
    if (separator != NULL) {
        if (!copy_part(address->scheme, sizeof(address->scheme), host, separator))
            return malformed(text, err);
        host = separator + strlen("://");
    }
    for (char *at = address->scheme; *at != '\0'; at++)
        *at = (char)tolower((unsigned char)*at);

    const char *colon = strrchr(host, ':');
    uint64_t port = 0;
    if (colon == NULL || colon == host || parse_count(colon + 1, &port, err) < 0 ||
        port > UINT16_MAX)
        return malformed(text, err);
    size_t bracket = host[0] == '[' && colon[-1] == ']';
    if (!copy_part(address->host, sizeof(address->host), host + bracket, colon - bracket) ||
        (bracket == 0 && strchr(address->host, ':') != NULL))
        return malformed(text, err);
    address->port = (uint16_t)port;
    return 0;
}

int address_parse_list(struct address_list *list, const char *text, const char *scheme,
                       struct error *err)
{
    list->count = 0;
    for (const char *at = text;; at++) {
        char item[2 * ADDRESS_TEXT_BYTES];
        size_t length = strcspn(at, ",");
        if (list->count == ADDRESSES_MAX)
            return error_set(err, -E2BIG, "too many addresses; list at most %d", ADDRESSES_MAX);
        text_format(item, sizeof(item), "%.*s", (int)length, at);
        if (address_parse(&list->items[list->count++], item, scheme, err) < 0)
            return error_code(err);
        at += length;
        if (*at == '\0')
            return 0;
    }
}

static bool has_host(const struct address_list *list, const struct address *address)
{
    for (unsigned i = 0; i < list->count; i++)
        if (address_is_same_host(&list->items[i], address))
            return true;
    return false;
}

static int resolve(const struct address *address, int flags, struct address_list *found,
                   struct error *err)
{
    const struct addrinfo hints = { .ai_flags = flags, .ai_socktype = SOCK_STREAM };
    struct addrinfo *answers = NULL;
    /* That name is loopback's by definition, and a minimal root has no /etc/hosts to say so. */
    const char *host = strcmp(address->host, "localhost") == 0 ? "127.0.0.1" : address->host;
    int status = getaddrinfo(host, NULL, &hints, &answers);
    found->count = 0;
    if (status != 0)
        return error_set(err, -ENXIO,
                         "cannot resolve host \"%s\": %s; check the name, or give an "
                         "IP address",
                         address->host, gai_strerror(status));
    for (const struct addrinfo *at = answers; at != NULL && found->count < ADDRESSES_MAX;
         at = at->ai_next) {
        struct address one = *address;
        one.socket = (struct sockaddr_storage){ 0 };
        memcpy(&one.socket, at->ai_addr, at->ai_addrlen);
        address_set_port(&one, address->port);
        if (!has_host(found, &one))
            found->items[found->count++] = one;
    }
    freeaddrinfo(answers);
    return 0;
}

static int resolve_first(struct address *address, int flags, struct error *err)
{
    struct address_list found;
    if (resolve(address, flags, &found, err) < 0)
        return error_code(err);
    *address = found.items[0];
    return 0;
}

int address_resolve_all(const struct address *address, struct address_list *found,
                        struct error *err)
{
    return resolve(address, 0, found, err);
}

int address_resolve(struct address *address, struct error *err)
{
    return resolve_first(address, 0, err);
}

int address_resolve_numeric(struct address *address, struct error *err)
{
    return resolve_first(address, AI_NUMERICHOST, err);
}

bool address_is_name(const struct address *address)
{
    struct address copy = *address;
    struct error ignored;
    return address_resolve_numeric(&copy, &ignored) < 0;
}

struct address address_in_numbers(const struct address *address)
{
    struct address numbers;
    address_from_socket(&numbers, address->scheme, (const struct sockaddr *)&address->socket);
    return numbers;
}

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "one accessor serves both families");

static in_port_t *port_field(struct address *address)
{
    return &((struct sockaddr_in *)&address->socket)->sin_port;
}

void address_from_socket(struct address *address, const char *scheme, const struct sockaddr *socket)
{
    *address = (struct address){ .socket.ss_family = socket->sa_family };
    text_format(address->scheme, sizeof(address->scheme), "%s", scheme);
    memcpy(&address->socket, socket, address_socket_bytes(address));
    getnameinfo(socket, address_socket_bytes(address), address->host, sizeof(address->host), NULL,
                0, NI_NUMERICHOST);
    address->port = ntohs(*port_field(address));
}

void address_set_port(struct address *address, uint16_t port)
{
    address->port = port;
    *port_field(address) = htons(port);
}

bool address_is_wildcard(const struct address *address)
{
    if (address->socket.ss_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)&address->socket)->sin6_addr);
    return ((const struct sockaddr_in *)&address->socket)->sin_addr.s_addr == htonl(INADDR_ANY);
}

bool address_is_loopback(const struct address *address)
{
    if (address->socket.ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)&address->socket)->sin6_addr);
    const struct sockaddr_in *socket = (const struct sockaddr_in *)&address->socket;
    return ntohl(socket->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool address_is_same_host(const struct address *a, const struct address *b)
{
    if (a->socket.ss_family != b->socket.ss_family)
        return false;
    if (a->socket.ss_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)&a->socket)->sin6_addr,
                                  &((const struct sockaddr_in6 *)&b->socket)->sin6_addr);
    return ((const struct sockaddr_in *)&a->socket)->sin_addr.s_addr ==
           ((const struct sockaddr_in *)&b->socket)->sin_addr.s_addr;
}

socklen_t address_socket_bytes(const struct address *address)
{
    return address->socket.ss_family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                                 : sizeof(struct sockaddr_in);
}

struct address_text address_format(const struct address *address)
{
    struct address_text out;
    bool bracket = strchr(address->host, ':') != NULL;
    text_format(out.text, sizeof(out.text), "%s://%s%s%s:%u", address->scheme, bracket ? "[" : "",
                address->host, bracket ? "]" : "", address->port);
    return out;
}

char *address_format_list(char *out, size_t size, const struct address_list *list)
{
    out[0] = '\0';
    for (unsigned i = 0; i < list->count; i++)
        text_append(out, size, "%s%s", i == 0 ? "" : ",", address_format(&list->items[i]).text);
    return out;
}
