#include "weir/agent/own_etcd.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_NO_PROGRAM 127
#define LAST_WORDS_BYTES 400

/* It must listen for other members, though it has none. This is a socket in its folder. */
#define PEER_URL "unix://peer:0"

/* Older releases of etcd start on these machines only when asked to by name. */
#if defined(__aarch64__)
#define MACHINE "ETCD_UNSUPPORTED_ARCH=arm64"
#elif defined(__riscv)
#define MACHINE "ETCD_UNSUPPORTED_ARCH=riscv64"
#else
#define MACHINE NULL
#endif

/* etcd cannot choose a port itself. It can share one with a socket that does not listen. */
static int hold_port(struct own_etcd *etcd, const char *host, struct error *err)
{
    struct address address = { .scheme = "https" };
    text_format(address.host, sizeof(address.host), "%s", host);
    if (address_resolve_numeric(&address, err) < 0)
        return error_code(err);
    struct sockaddr_storage bound = address.socket;
    struct sockaddr *name = (struct sockaddr *)&bound;
    socklen_t size = address_socket_bytes(&address);
    int fd = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, name, size) < 0 || getsockname(fd, name, &size) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0) {
        error_format(err, -errno, "etcd cannot listen on %s: %s; name an etcd in cluster.etcd",
                     host, strerror(errno));
        if (fd >= 0)
            close(fd);
        return error_code(err);
    }
    address_from_socket(&address, "https", name);
    etcd->url = address_format(&address);
    etcd->port_holder = fd;
    return 0;
}

/* It gets no variables, since it would take settings and a proxy from them. */
static _Noreturn void become(const struct own_etcd *etcd, const char *folder,
                             const struct credentials *credentials)
{
    char certificate[PATH_MAX];
    char key[PATH_MAX];
    const char *members = "run=" PEER_URL;
    /* clang-format off */
    const char *const argv[] = {
        "etcd", "--name", "run", "--data-dir", "data",
        "--listen-client-urls", etcd->url.text, "--advertise-client-urls", etcd->url.text,
        "--listen-peer-urls", PEER_URL, "--initial-advertise-peer-urls", PEER_URL,
        "--initial-cluster", members,
        "--cert-file", certificate, "--key-file", key,
        "--client-cert-auth", "--trusted-ca-file", certificate,
        "--heartbeat-interval", "20", "--election-timeout", "100",
        NULL,
    };
    /* clang-format on */
    const char *const variables[] = { MACHINE, NULL };
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid(); /* so that it outlasts the brokers at Ctrl-C */
    dup2(etcd->messages, STDOUT_FILENO);
    dup2(etcd->messages, STDERR_FILENO);
    if (realpath(credentials->certificate, certificate) != NULL &&
        realpath(credentials->key, key) != NULL && chdir(folder) == 0) {
        execvpe(argv[0], (char *const *)argv, (char *const *)variables);
        if (errno == ENOENT)
            _exit(EXIT_NO_PROGRAM);
    }
    dprintf(STDERR_FILENO, "%s\n", strerror(errno));
    _exit(EXIT_FAILURE);
}

int own_etcd_start(struct own_etcd *etcd, const char *host, const char *folder,
                   const struct credentials *credentials, struct error *err)
{
    if (hold_port(etcd, host, err) < 0)
        return error_code(err);
    etcd->messages = memfd_create("etcd", MFD_CLOEXEC);
    pid_t pid = etcd->messages < 0 || fcntl(etcd->messages, F_SETFL, O_APPEND) < 0 ? -1 : fork();
    if (pid == 0)
        become(etcd, folder, credentials);
    if (pid > 0) {
        etcd->pid = pid;
        return 0;
    }
    error_format_system(err, -errno, "cannot start etcd");
    close(etcd->port_holder);
    if (etcd->messages >= 0)
        close(etcd->messages);
    return error_code(err);
}

static const char *last_line(const struct own_etcd *etcd, char text[LAST_WORDS_BYTES + 1])
{
    off_t end = lseek(etcd->messages, 0, SEEK_END);
    ssize_t bytes = pread(etcd->messages, text, LAST_WORDS_BYTES,
                          end > LAST_WORDS_BYTES ? end - LAST_WORDS_BYTES : 0);
    while (bytes > 0 && text[bytes - 1] == '\n')
        bytes--;
    text[bytes > 0 ? bytes : 0] = '\0';
    const char *previous_end = strrchr(text, '\n');
    return previous_end != NULL ? previous_end + 1 : text;
}

int own_etcd_check(struct own_etcd *etcd, struct error *err)
{
    char text[LAST_WORDS_BYTES + 1];
    if (etcd->pid != 0 && !etcd->has_exited)
        etcd->has_exited = waitpid(etcd->pid, &etcd->wait_status, WNOHANG) == etcd->pid;
    if (!etcd->has_exited)
        return 0;
    if (WIFSIGNALED(etcd->wait_status))
        return error_set(err, -EINTR, "the run's etcd was killed by signal %d",
                         WTERMSIG(etcd->wait_status));
    if (WEXITSTATUS(etcd->wait_status) == EXIT_NO_PROGRAM)
        return error_set(err, -ENOENT,
                         "cluster.replicas needs etcd, and there is no such program in the PATH; "
                         "install it (etcd-server on Debian), or name a running one in "
                         "cluster.etcd");
    return error_set(err, -EIO,
                     "the run's etcd has exited (%s); use etcd 3.4 or later, or name a running one "
                     "in cluster.etcd",
                     last_line(etcd, text));
}

/* Nothing that it holds is wanted again. */
void own_etcd_stop(struct own_etcd *etcd)
{
    if (etcd->pid == 0)
        return;
    if (!etcd->has_exited && kill(etcd->pid, SIGKILL) == 0)
        waitpid(etcd->pid, NULL, 0);
    close(etcd->port_holder);
    close(etcd->messages);
}
