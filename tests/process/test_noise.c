/* Real daemons on tcp, with a relay on loopback between them that flips one bit. */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/process.h"
#include "support/sockets.h"
#include "transport/socket/socket.h"

#define COMMON " sender_to_broker.message_size=16KiB pipeline.reconnect_timeout=forever "

enum direction {
    TO_BROKER,
    TO_CLIENT,
};

struct flip {
    const char *name;
    bool is_senders;
    enum direction direction;
    uint32_t offset; /* in the first connection */
    uint8_t mask;
    const char *news;
};

static const struct flip flips[] = {
    { "in_a_senders_payload", true, TO_BROKER, 100000, 1, "the broker says: the message at" },
    { "in_a_receivers_payload", false, TO_CLIENT, 100000, 1, "arrived with a wrong checksum" },
    { "in_a_greeting", true, TO_BROKER, 4, 2, "trying again" },
    { "in_a_hello", true, TO_BROKER, GREETING_BYTES + 60, 1, "a control message arrived" },
    { "in_a_welcome", false, TO_CLIENT, 30, 1, "a control message arrived" },
    { "in_a_packets_type", true, TO_CLIENT, 1, 1, "does not speak Weir's protocol" },
    /* It asks for 8 KiB more, which heartbeats would take minutes to make up. */
    { "in_a_packets_length", false, TO_CLIENT, 5, 0x20, "the peer was silent" },
};

static void pass_bytes(const int ends[2], const struct flip *flip)
{
    struct pollfd sources[] = { { ends[0], POLLIN, 0 }, { ends[1], POLLIN, 0 } };
    uint64_t passed[2] = { 0 };
    uint8_t data[16 * KIB];
    while (poll(sources, 2, -1) > 0) {
        enum direction way = sources[TO_BROKER].revents != 0 ? TO_BROKER : TO_CLIENT;
        ssize_t got = read(ends[way], data, sizeof(data));
        if (got <= 0)
            return;
        if (flip != NULL && way == flip->direction && flip->offset - passed[way] < (size_t)got)
            data[flip->offset - passed[way]] ^= flip->mask;
        passed[way] += (size_t)got;
        if (send(ends[!way], data, (size_t)got, MSG_NOSIGNAL) != got)
            return;
    }
}

static _Noreturn void relay(int listener, const struct address *broker, const struct flip *flip)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;; flip = NULL) {
        const int ends[] = { accept(listener, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0) };
        if (connect(ends[1], (const struct sockaddr *)&broker->socket,
                    address_socket_bytes(broker)) < 0)
            _exit(1);
        pass_bytes(ends, flip);
        close(ends[0]);
        close(ends[1]);
    }
}

static pid_t start_relay(struct process *broker, const struct flip *flip, unsigned *port)
{
    const struct address address = socket_address_of(broker);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    *port = ntohs(listen_on_loopback(listener).sin_port);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0)
        relay(listener, &address, flip);
    close(listener);
    return pid;
}

static void the_client_says_so_and_the_copy_is_whole(void **state)
{
    const struct flip *flip = *state;
    char relayed[96];
    unsigned port = 0;
    make_input("input", 300000);
    struct process *broker = start_broker("");
    pid_t pid = start_relay(broker, flip, &port);
    text_format(relayed, sizeof(relayed), "broker.address=tcp://127.0.0.1:%u%s", port,
                strstr(flip->news, "silent") != NULL ? " pipeline.peer_timeout=1s" : "");
    struct process *sender = run(0, "srcd %s sender.input=input" COMMON,
                                 flip->is_senders ? relayed : address_of(broker));
    struct process *receiver = run(0, "sinkd %s receiver.output=output" COMMON,
                                   flip->is_senders ? address_of(broker) : relayed);
    check_contains(errors_of(flip->is_senders ? sender : receiver), flip->news);
    assert_same_files("output", "input");
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(flips)];
    for (size_t i = 0; i < COUNT_OF(flips); i++)
        tests[i] = (struct CMUnitTest){ flips[i].name, the_client_says_so_and_the_copy_is_whole,
                                        scratch_enter, processes_leave, (void *)&flips[i] };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
