#include "conf/zeromq.h"

#include <ctype.h>
#include <libgen.h>
#include <net/if.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define PATH_BYTES sizeof(((struct sockaddr_un *)NULL)->sun_path)

static const char *const prefixes[] = {
    [ZEROMQ_PULL] = "zmq+pull:",
    [ZEROMQ_SUB] = "zmq+sub:",
    [ZEROMQ_PUSH] = "zmq+push:",
    [ZEROMQ_PUB] = "zmq+pub:",
};

/* What follows the prefix, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

bool zeromq_is_named(const char *text)
{
    return strncasecmp(text, "zmq+", 4) == 0 || strncasecmp(text, "zmq:", 4) == 0;
}

/* libzmq refuses to connect to anything else. */
static bool has_usual_letters(const char *place)
{
    for (const char *at = place; *at != '\0'; at++)
        if (!isalnum((unsigned char)*at) && strchr(at == place ? "[*" : ".-:%;[]_*", *at) == NULL)
            return false;
    return place[0] != '*' || strchr(place, ';') == NULL;
}

/* A peer may follow the address to leave by, as in "eth1:0;10.0.0.1:5555". */
static int parse_tcp(struct zeromq_name *name, const char *place, struct error *err)
{
    char text[ADDRESS_TEXT_BYTES];
    const char *source_end = strchr(place, ';');
    const char *host = source_end != NULL && !name->binds ? source_end + 1 : place;
    char *port = strrchr(text_format(text, sizeof(text), "%s", host), ':');
    if (port != NULL && strcmp(port, ":*") == 0)
        port[1] = '0';
    if (port == NULL || port[1 + strspn(port + 1, "0123456789")] != '\0' ||
        strchr(text, ';') != NULL || !has_usual_letters(place) ||
        address_parse(&name->address, text, "tcp", err) < 0)
        return error_set(err, -EINVAL, "\"%.300s\" is not an endpoint; write tcp://HOST:PORT",
                         name->endpoint);
    if (name->binds || (strcmp(name->address.host, "*") != 0 && name->address.port != 0))
        return 0;
    return error_set(err, -EINVAL,
                     "there is no connecting to %.300s; give the peer's host and port, or put an "
                     "\"@\" before the endpoint to bind it",
                     name->endpoint);
}

int zeromq_parse(struct zeromq_name *name, const char *text, bool is_input, struct error *err)
{
    enum zeromq_type first = is_input ? ZEROMQ_PULL : ZEROMQ_PUSH;
    enum zeromq_type second = is_input ? ZEROMQ_SUB : ZEROMQ_PUB;
    enum zeromq_type type = after(text, prefixes[first]) != NULL ? first : second;
    const char *rest = after(text, prefixes[type]);
    if (rest == NULL)
        return error_set(err, -EINVAL,
                         "\"%.300s\" is no ZeroMQ %s; write %sENDPOINT or %sENDPOINT, or put "
                         "\"./\" before a file of that name",
                         text, is_input ? "input" : "output", prefixes[first], prefixes[second]);
    *name = (struct zeromq_name){ .type = type, .binds = rest[0] == '@' };
    name->endpoint = rest + name->binds;
    name->path = after(name->endpoint, "ipc://");
    if (after(name->endpoint, "tcp://") != NULL)
        return parse_tcp(name, after(name->endpoint, "tcp://"), err);
    if (name->path == NULL)
        return error_set(err, -EINVAL,
                         "\"%.300s\" is not an endpoint; write tcp://HOST:PORT or ipc://PATH, "
                         "after an \"@\" to bind it",
                         name->endpoint);
    if (name->path[name->path[0] == '@'] != '\0' && strlen(name->path) < PATH_BYTES)
        return 0;
    return error_set(err, -EINVAL, "the path after ipc:// must have 1 to %zu bytes",
                     PATH_BYTES - 1);
}

/* libzmq deletes whatever is in its way, even for a name in the abstract namespace. */
static int check_path(const char *path, struct error *err)
{
    char copy[PATH_BYTES];
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(err, -EEXIST, "%s exists, and is no socket; give another path", path);
    if (path[0] == '@' ||
        access(dirname(text_format(copy, sizeof(copy), "%s", path)), W_OK | X_OK) == 0)
        return 0;
    return error_system(err, -errno, "cannot make the socket %s", path);
}

int zeromq_check_bind(const char *text, bool is_input, const struct conf *conf, struct error *err)
{
    struct zeromq_name name;
    if (zeromq_parse(&name, text, is_input, err) < 0)
        return error_code(err);
    if (!name.binds)
        return 0;
    if (name.path != NULL)
        return check_path(name.path, err);
    const char *host = name.address.host;
    bool is_numeric =
        strcmp(host, "localhost") != 0 && address_resolve_numeric(&name.address, err) == 0;
    if (!is_numeric && strcmp(host, "*") != 0 && if_nametoindex(host) == 0)
        return error_set(err, -ENODEV,
                         "ZeroMQ cannot bind \"%s\"; give an IP address such as 127.0.0.1, an "
                         "interface of this host, or \"*\"",
                         host);
    if (conf->pipeline.trust_network || (is_numeric && address_is_loopback(&name.address)))
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "anyone who can reach %s could %s the stream, since no key guards a ZeroMQ "
                     "socket; bind 127.0.0.1, or set pipeline.trust_network = true",
                     name.endpoint, is_input ? "write to" : "read");
}

int zeromq_check_host(const char *text, bool is_input, struct error *err)
{
    struct zeromq_name name;
    if (!zeromq_is_named(text))
        return 0;
    if (zeromq_parse(&name, text, is_input, err) < 0)
        return error_code(err);
    return name.binds || name.path != NULL ? 0 : address_resolve(&name.address, err);
}
