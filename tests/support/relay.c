#include "support/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/sockets.h"

static void apply(const struct flip *flip, uint8_t *data, size_t bytes, uint64_t passed)
{
    uint64_t at = flip->offset - passed;
    if (flip->after != NULL) {
        const uint8_t *found = memmem(data, bytes, flip->after, strlen(flip->after));
        at = found != NULL ? (uint64_t)(found - data) + flip->offset : bytes;
    }
    if (at < bytes)
        data[at] ^= flip->mask;
}

static void pass_bytes(const int ends[2], const int records[2], const struct flip *flip)
{
    struct pollfd sources[] = { { ends[0], POLLIN, 0 }, { ends[1], POLLIN, 0 } };
    uint64_t passed[2] = { 0 };
    uint8_t data[16 * KIB];
    while (poll(sources, 2, -1) > 0) {
        enum direction way = sources[TO_BROKER].revents != 0 ? TO_BROKER : TO_CLIENT;
        ssize_t got = read(ends[way], data, sizeof(data));
        if (got <= 0)
            return;
        if (flip != NULL && way == flip->direction)
            apply(flip, data, (size_t)got, passed[way]);
        passed[way] += (size_t)got;
        if (write(records[way], data, (size_t)got) != got ||
            send(ends[!way], data, (size_t)got, MSG_NOSIGNAL) != got)
            return;
    }
}

static _Noreturn void serve(int listener, const struct address *broker, const struct flip *flip)
{
    const int records[] = { creat("to_broker", 0600), creat("to_client", 0600) };
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;; flip = NULL) {
        const int ends[] = { accept(listener, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0) };
        if (connect(ends[1], (const struct sockaddr *)&broker->socket,
                    address_socket_bytes(broker)) < 0)
            _exit(1);
        pass_bytes(ends, records, flip);
        close(ends[0]);
        close(ends[1]);
    }
}

struct relay relay_start(const struct process *broker, const struct flip *flip)
{
    const struct address address = socket_address_of(broker);
    struct relay relay;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    text_format(relay.address, sizeof(relay.address), "broker.address=%s://127.0.0.1:%u",
                address.scheme, ntohs(listen_on_loopback(listener).sin_port));
    relay.pid = fork();
    assert_true(relay.pid >= 0);
    if (relay.pid == 0)
        serve(listener, &address, flip);
    close(listener);
    return relay;
}

void relay_stop(const struct relay *relay)
{
    kill(relay->pid, SIGKILL);
    waitpid(relay->pid, NULL, 0);
}
