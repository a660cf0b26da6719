#include "weir/control/secure.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/allocate.h"
#include "transport/psk.h"

#define IDENTITY "weir"
#define HANDSHAKE_TIMEOUT_NS (10 * SECOND)

SSL_CTX *secure_create(const struct key *key, const char *job)
{
    char purpose[512];
    struct psk *psk = allocate(1, sizeof(*psk));
    SSL_CTX *context = NULL;
    struct error err;
    if (psk_create_context(&context, &err) < 0)
        exit(error_report(&err, EXIT_FAILURE));
    text_format(psk->identity, sizeof(psk->identity), IDENTITY);
    text_format(purpose, sizeof(purpose), "weir control %s", job);
    require_memory(key_prove(key, purpose, strlen(purpose), &psk->secret));
    SSL_CTX_set_app_data(context, psk);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return context;
}

void secure_destroy(SSL_CTX *context)
{
    if (context != NULL)
        free(SSL_CTX_get_app_data(context));
    SSL_CTX_free(context);
}

int secure_address(struct address *address, const char *text, struct error *err)
{
    char whole[ADDRESS_TEXT_BYTES];
    const char *colon = strrchr(text, ':');
    bool is_bare_ipv6 = text[0] != '[' && colon != strchr(text, ':');
    if (is_bare_ipv6 || colon == NULL || strchr(colon, ']') != NULL)
        text =
            text_format(whole, sizeof(whole), is_bare_ipv6 ? "[%s]:%d" : "%s:%d", text, AGENT_PORT);
    return address_parse(address, text, "", err) < 0 ? error_code(err)
                                                     : address_resolve(address, err);
}

int secure_listen(struct address *address, struct error *err)
{
    struct sockaddr *name = (struct sockaddr *)&address->socket;
    socklen_t size = address_socket_bytes(address);
    int fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, name, size) < 0 || listen(fd, SOMAXCONN) < 0 || getsockname(fd, name, &size) < 0) {
        error_format(err, -errno, "cannot listen on %s port %u: %s; give a free port of this host",
                     address->host, address->port, strerror(errno));
        if (fd >= 0)
            close(fd);
        return error_code(err);
    }
    const struct sockaddr_storage bound = address->socket;
    address_from_socket(address, "", (const struct sockaddr *)&bound);
    return fd;
}

static void begin(struct control *control, SSL_CTX *context, int fd, bool dials)
{
    SSL *tls = require_memory(psk_create_end(context, SSL_CTX_get_app_data(context), dials));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    SSL_set_fd(tls, fd);
    control_init(control, fd, tls);
    control->timeout_ns = HANDSHAKE_TIMEOUT_NS;
    control->wants_to_write = true; /* which starts the handshake */
}

bool secure_accept(struct control *control, SSL_CTX *context, int listener)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        begin(control, context, fd, false);
    return fd >= 0;
}

void secure_dial(struct control *control, SSL_CTX *context, const struct address *address)
{
    const struct sockaddr *name = (const struct sockaddr *)&address->socket;
    int fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int code = fd < 0 || connect(fd, name, address_socket_bytes(address)) < 0 ? errno : EINPROGRESS;
    begin(control, context, fd, true);
    if (code != EINPROGRESS)
        error_format(&control->error, -code, "%s", strerror(code));
}

struct address secure_end(const struct control *control, bool is_own)
{
    struct sockaddr_storage name = { .ss_family = AF_INET };
    socklen_t size = sizeof(name);
    struct address address;
    if (is_own)
        getsockname(control->fd, (struct sockaddr *)&name, &size);
    else
        getpeername(control->fd, (struct sockaddr *)&name, &size);
    address_from_socket(&address, "", (struct sockaddr *)&name);
    return address;
}
