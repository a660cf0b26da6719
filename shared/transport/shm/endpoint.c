#include "transport/shm/endpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "host/runtime.h"
#include "transport/shm/shm.h"

#define FREE_PORTS_FIRST 32768

static int open_folder(struct error *err)
{
    char path[PATH_MAX];
    if (runtime_dir_prepare(path, err) < 0)
        return error_code(err);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 ? folder : error_system(err, -errno, "cannot open %s", path);
}

/* By way of the open folder, since its real path may not fit in the 108 bytes of a socket name. */
static struct sockaddr_un socket_name(int folder, uint16_t port)
{
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    text_format(name.sun_path, sizeof(name.sun_path), "/proc/self/fd/%d/shm-%u.sock", folder, port);
    return name;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* A daemon that was killed leaves its socket's file behind. */
static void remove_if_stale(const struct sockaddr_un *name)
{
    int probe = new_socket();
    if (probe < 0)
        return;
    if (connect(probe, (const struct sockaddr *)name, sizeof(*name)) < 0 && errno == ECONNREFUSED)
        unlink(name->sun_path);
    close(probe);
}

/* What root makes in a service's folder must let that service connect. */
static int give_to_folder_owner(int folder, const struct sockaddr_un *name)
{
    struct stat owner;
    struct stat made;
    if (geteuid() != USER_ROOT || fstat(folder, &owner) < 0 || owner.st_uid == USER_ROOT)
        return 0;
    /* By descriptor, since the owner could put another file in its place. */
    int fd = open(name->sun_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int status = fstat(fd, &made);
    if (status == 0 && S_ISSOCK(made.st_mode) && made.st_nlink == 1)
        status = fchownat(fd, "", owner.st_uid, (gid_t)-1, AT_EMPTY_PATH);
    close(fd);
    return status;
}

static int bind_port(int fd, int folder, struct address *address)
{
    bool any = address->port == 0;
    for (unsigned port = any ? FREE_PORTS_FIRST : address->port;; port++) {
        const struct sockaddr_un name = socket_name(folder, (uint16_t)port);
        remove_if_stale(&name);
        if (bind(fd, (const struct sockaddr *)&name, sizeof(name)) == 0) {
            address_set_port(address, (uint16_t)port);
            return give_to_folder_owner(folder, &name);
        }
        if (!any || errno != EADDRINUSE || port == UINT16_MAX)
            return -1;
    }
}

/* The socket's file may be removed, alone or with its folder. */
static int listen_again(const struct address *address)
{
    struct error ignored;
    struct address bound = *address;
    int folder = open_folder(&ignored);
    if (folder < 0)
        return -1;
    const struct sockaddr_un name = socket_name(folder, address->port);
    bool is_gone = access(name.sun_path, F_OK) < 0 && errno == ENOENT;
    int fd = is_gone && flock(folder, LOCK_EX | LOCK_NB) == 0 ? new_socket() : -1;
    if (fd >= 0 && (bind_port(fd, folder, &bound) < 0 || listen(fd, SOMAXCONN) < 0)) {
        close(fd);
        fd = -1;
    }
    close(folder);
    return fd;
}

int endpoint_listen(struct listener **out, struct core *core, const struct address *address,
                    struct error *err)
{
    int folder = open_folder(err);
    if (folder < 0)
        return folder;
    /* Between bind and listen a socket looks stale, so no other daemon may look until then. */
    flock(folder, LOCK_EX);
    struct address bound = *address;
    int fd = new_socket();
    int status = 0;
    if (fd >= 0 && bind_port(fd, folder, &bound) == 0) {
        status = socket_listen(out, core, &shm_transport, &bound, fd, NULL, err);
    } else {
        status = error_system(err, -errno, "cannot listen on %s", address_format(address).text);
        if (fd >= 0)
            close(fd);
    }
    close(folder);
    if (status == 0)
        socket_keep_listening(*out, listen_again);
    return status;
}

void endpoint_unlisten(struct listener *listener)
{
    struct error err;
    int folder = open_folder(&err);
    if (folder >= 0) {
        const struct sockaddr_un name = socket_name(folder, listener->address.port);
        unlink(name.sun_path);
        close(folder);
    }
    socket_unlisten(listener);
}

void endpoint_connect(struct socket_channel *socket, uint16_t port, const uint8_t *greeting)
{
    struct error err;
    int folder = open_folder(&err);
    if (folder < 0) {
        channel_fail(&socket->channel, &err);
        return;
    }
    const struct sockaddr_un name = socket_name(folder, port);
    if (faccessat(AT_FDCWD, name.sun_path, W_OK, AT_EACCESS) < 0 && errno == EACCES)
        channel_fail_with(&socket->channel, -ERROR_CONFLICT,
                          "its socket is another user's, and is closed to this one; connect as "
                          "that user or as root");
    else
        socket_connect(socket, (const struct sockaddr *)&name, sizeof(name), NULL, greeting);
    close(folder);
}
