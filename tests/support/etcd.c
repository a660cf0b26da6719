#include "support/etcd.h"

#include <arpa/inet.h>
#include <signal.h>

/* Both programs would go through a proxy to any address but loopback. */
#define DIRECTLY "/usr/bin/env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY "
#define BACKUP "etcd.backup"
#define READY "ready to serve client requests"

static const char *host_of(const struct etcd_server *server)
{
    return server->host != NULL ? server->host : "127.0.0.1";
}

/* The socket stays open and never listens, so etcd can have its port, and no other test gets it. */
static unsigned reserve_port(const char *host)
{
    const int yes = 1;
    struct sockaddr_in address = { .sin_family = AF_INET };
    socklen_t bytes = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(inet_pton(AF_INET, host, &address.sin_addr), 1);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, bytes), 0);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &bytes), 0);
    return ntohs(address.sin_port);
}

static void make_certificate(const char *name, const char *more)
{
    assert_int_equal(shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
                           "-days 2 -subj /CN=%s -keyout %s.key -out %s.pem %s 2>>openssl.err",
                           name, name, name, more),
                     0);
}

static void make_certificates(const char *host)
{
    char signed_by[256];
    text_format(signed_by, sizeof(signed_by),
                "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE "
                "-addext subjectAltName=IP:%s",
                host);
    make_certificate("ca", "");
    make_certificate("etcd", signed_by);
    make_certificate("client", signed_by);
}

static const char *member_flags(const struct etcd_server *server)
{
    static char flags[512];
    return text_format(flags, sizeof(flags),
                       "--name=e%u --data-dir=etcd/e%u --initial-advertise-peer-urls=%s "
                       "--initial-cluster=%s",
                       server->index, server->index, server->peer_url, server->members);
}

/* A lone member has nobody to wait for, and so elects itself at once. */
static void launch(struct etcd_server *server)
{
    unsigned heartbeat_ms = strchr(server->members, ',') != NULL ? 50 : 10;
    server->process = spawn(
        DIRECTLY "etcd %s --listen-peer-urls=%s --listen-client-urls=%s "
                 "--advertise-client-urls=%s --heartbeat-interval=%u --election-timeout=%u %s",
        member_flags(server), server->peer_url, server->url, server->url, heartbeat_ms,
        10 * heartbeat_ms,
        server->has_tls ? "--cert-file=etcd.pem --key-file=etcd.key --client-cert-auth "
                          "--trusted-ca-file=ca.pem"
                        : "");
}

static void choose_urls(struct etcd_server *server)
{
    const char *host = host_of(server);
    text_format(server->url, sizeof(server->url), "%s://%s:%u", server->has_tls ? "https" : "http",
                host, reserve_port(host));
    text_format(server->peer_url, sizeof(server->peer_url), "http://%s:%u", host,
                reserve_port(host));
}

void etcd_servers_start(struct etcd_server *servers, unsigned count)
{
    char members[sizeof(servers->members)] = "";
    char urls[sizeof(servers->settings)] = "";
    for (unsigned i = 0; i < count; i++) {
        servers[i].index = i;
        choose_urls(&servers[i]);
        text_append(members, sizeof(members), "%se%u=%s", i > 0 ? "," : "", i, servers[i].peer_url);
        text_append(urls, sizeof(urls), "%s%s", i > 0 ? "," : "", servers[i].url);
    }
    if (servers->has_tls)
        make_certificates(host_of(servers));
    for (struct etcd_server *server = servers; server < servers + count; server++) {
        text_format(server->members, sizeof(server->members), "%s", members);
        text_format(server->settings, sizeof(server->settings), "cluster.etcd=%s%s", urls,
                    server->has_tls ? " cluster.etcd_ca_file=ca.pem "
                                      "cluster.etcd_cert_file=client.pem "
                                      "cluster.etcd_key_file=client.key"
                                    : "");
        launch(server);
    }
    for (unsigned i = 0; i < count; i++)
        await_message(servers[i].process, READY);
}

void etcd_server_kill(struct etcd_server *server)
{
    end_process(server->process, SIGKILL);
}

void etcd_server_revive(struct etcd_server *server)
{
    await_exit(server->process);
    launch(server);
    await_message(server->process, READY);
}

void etcd_server_back_up(struct etcd_server *server)
{
    etcd_server_ask(server, "snapshot save " BACKUP);
}

void etcd_server_restore(struct etcd_server *server)
{
    etcd_server_kill(server);
    assert_int_equal(shell("rm -r etcd/e%u", server->index), 0);
    etcd_server_ask(server, "snapshot restore " BACKUP " %s", member_flags(server));
    etcd_server_revive(server);
}

const char *etcd_server_ask(const struct etcd_server *server, const char *format, ...)
{
    char words[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    return output_of(
        run(0, DIRECTLY "etcdctl --dial-timeout=60s --command-timeout=60s --endpoints=%s %s %s",
            server->url,
            server->has_tls ? "--cacert=ca.pem --cert=client.pem --key=client.key" : "", words));
}
