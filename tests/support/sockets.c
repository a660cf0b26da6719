#include "support/sockets.h"

struct sockaddr_in listen_on_loopback(int fd)
{
    struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t bytes = sizeof(address);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, bytes), 0);
    assert_int_equal(listen(fd, 8), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &bytes), 0);
    return address;
}

struct address socket_address_of(const struct process *broker)
{
    struct address address;
    struct error err;
    check_ok(address_parse(&address, broker->counters.file->facts[FACT_address], "", &err), &err);
    check_ok(address_resolve(&address, &err), &err);
    return address;
}

int connect_to(const struct process *broker)
{
    const struct address address = socket_address_of(broker);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(
        connect(fd, (struct sockaddr *)&address.socket, address_socket_bytes(&address)), 0);
    return fd;
}
