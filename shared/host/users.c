#include "host/users.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "host/interfaces.h"

/* How the kernel shows every user that our user namespace has no number for. */
#define USER_OVERFLOW ((uid_t)65534)

static uid_t packaged = USER_UNKNOWN;

static void find_packaged(void)
{
    char strings[4096];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwnam_r(PACKAGED_USER_NAME, &entry, strings, sizeof(strings), &found);
    if (found != NULL)
        packaged = found->pw_uid;
}

uid_t user_packaged(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_packaged);
    return packaged;
}

static bool every_user_has_a_number(void)
{
    char count[16] = "";
    FILE *map = fopen("/proc/self/uid_map", "re");
    if (map == NULL)
        return errno == ENOENT; /* a kernel without user namespaces */
    bool is_whole = fscanf(map, "%*s %*s %15s", count) == 1 && strcmp(count, "4294967295") == 0;
    fclose(map);
    return is_whole;
}

static uid_t unless_unmapped(uid_t user)
{
    return user != USER_OVERFLOW || every_user_has_a_number() ? user : USER_UNKNOWN;
}

static bool learn_address(struct address *address, int fd, __typeof__(getsockname) *ask)
{
    struct sockaddr_storage name = { 0 };
    socklen_t size = sizeof(name);
    if (ask(fd, (struct sockaddr *)&name, &size) < 0)
        return false;
    address_from_socket(address, "", (struct sockaddr *)&name);
    return true;
}

static void copy_host(uint32_t out[4], const struct address *address)
{
    if (address->socket.ss_family == AF_INET6)
        memcpy(out, &((const struct sockaddr_in6 *)&address->socket)->sin6_addr,
               sizeof(struct in6_addr));
    else
        out[0] = ((const struct sockaddr_in *)&address->socket)->sin_addr.s_addr;
}

/* Finds the socket that joins `own` to `other`. If none does, the kernel gives own's listener. */
static int find_socket(const struct address *own, const struct address *other,
                       struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        { sizeof(request), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST },
        { (uint8_t)own->socket.ss_family, IPPROTO_TCP,
          .id = { htons(own->port), htons(other->port),
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            struct nlmsgerr failure;
        };
    } answer = { 0 };
    copy_host(request.body.id.idiag_src, own);
    copy_host(request.body.id.idiag_dst, other);
    if (own->socket.ss_family == AF_INET6)
        request.body.id.idiag_if = ((const struct sockaddr_in6 *)&own->socket)->sin6_scope_id;

    /* The kernel answers before send() returns, and no unprivileged process can write here. */
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return -errno;
    int status =
        send(fd, &request, sizeof(request), 0) < 0 || recv(fd, &answer, sizeof(answer), 0) < 0
            ? -errno
        : answer.header.nlmsg_type == NLMSG_ERROR ? answer.failure.error
                                                  : 0;
    close(fd);
    *found = answer.socket;
    return status;
}

static uint8_t state_of(int fd)
{
    struct tcp_info info = { .tcpi_state = TCP_CLOSE };
    socklen_t size = sizeof(info);
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info.tcpi_state;
}

/* A socket that no process holds, before accept() or after close(), may show as root's. */
static bool is_held_connection(const struct inet_diag_msg *socket)
{
    return socket->idiag_inode != 0 &&
           (socket->idiag_state == TCP_ESTABLISHED || socket->idiag_state == TCP_FIN_WAIT1 ||
            socket->idiag_state == TCP_FIN_WAIT2);
}

static bool is_on_this_host(const struct address *peer, const struct address *local)
{
    char interface[INTERFACE_NAME_BYTES];
    return address_is_loopback(peer) || address_is_same_host(peer, local) ||
           interface_name_of(interface, peer->host);
}

static int user_of_tcp_peer(int fd, uid_t *user)
{
    struct address local;
    struct address peer;
    struct inet_diag_msg found = { 0 };
    if (!learn_address(&local, fd, getsockname) || !learn_address(&peer, fd, getpeername))
        return -ECONNRESET;
    int status = find_socket(&peer, &local, &found);
    /* Only afterwards: had our end gone, a new connection could have taken the same two ports. */
    uint8_t state = state_of(fd);
    if (status == 0 && is_held_connection(&found) && state != TCP_CLOSE) {
        *user = unless_unmapped(found.idiag_uid);
        return 0;
    }
    if (state != TCP_ESTABLISHED)
        return -ECONNRESET;
    if (status == -EMFILE || status == -ENFILE || status == -ENOMEM || status == -ENOBUFS)
        return status;
    if ((status < 0 && status != -ENOENT) || !is_on_this_host(&peer, &local))
        return 0;
    return status == 0 ? -EINPROGRESS : -ENOENT;
}

int user_of_peer(int fd, uid_t *user)
{
    int family = AF_UNSPEC;
    struct ucred peer;
    socklen_t size = sizeof(family);
    *user = USER_UNKNOWN;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
    if (family != AF_UNIX)
        return user_of_tcp_peer(fd, user);
    size = sizeof(peer);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return -errno;
    *user = unless_unmapped(peer.uid);
    return 0;
}
