#include "cluster/gateway.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "cluster/failure.h"

#define ANSWER_BYTES_MAX (256 * MIB)
#define CONNECTIONS_KEPT 8L
#define PATIENCE_MIN_NS SECOND /* an election in etcd takes that long */
#define WAIT_MAX_NS (3600 * SECOND)

int gateway_init(struct gateway *gateway, const struct conf *conf, struct error *err)
{
    /* With the last, a member that has no leader says so, and ends its watches. */
    static const char *const headers[] = { "Content-Type: application/json",
                                           "Expect:", "Grpc-Metadata-Hasleader: true" };
    *gateway = (struct gateway){
        .conf = &conf->cluster,
        .patience_ns = max_u64(conf->pipeline.peer_timeout_ns, PATIENCE_MIN_NS),
    };
    list_init(&gateway->running);
    if (etcd_urls_parse(&gateway->urls, conf->cluster.etcd, err) < 0 || libcurl_load(err) < 0)
        return error_code(err);
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        struct curl_slist *longer = libcurl.slist_append(gateway->headers, headers[i]);
        if (longer == NULL)
            return error_no_memory(err);
        gateway->headers = longer;
    }
    gateway->multi = libcurl.multi_init();
    if (gateway->multi == NULL)
        return error_set(err, -ERROR_SHORTAGE, "libcurl lacks memory or file descriptors");
    libcurl.multi_setopt(gateway->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
    return 0;
}

void gateway_destroy(struct gateway *gateway)
{
    ASSERT(list_is_empty(&gateway->running));
    if (gateway->multi != NULL)
        libcurl.multi_cleanup(gateway->multi);
    if (gateway->headers != NULL)
        libcurl.slist_free_all(gateway->headers);
}

void gateway_wake(struct gateway *gateway)
{
    libcurl.multi_wakeup(gateway->multi);
}

void gateway_pass_over(struct gateway *gateway, unsigned member)
{
    if (gateway->member == member)
        gateway->member = (member + 1) % gateway->urls.count;
}

int gateway_blame(const struct gateway *gateway, unsigned member, struct error *err)
{
    return error_prefix(err, "etcd at %s", address_format(&gateway->urls.items[member]).text);
}

/* libcurl cannot rewind this, and so never sends a swap a second time on its own. */
static size_t give_request(char *out, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t bytes = min_u64(size * count, exchange->request_bytes - exchange->sent_bytes);
    memcpy(out, exchange->request + exchange->sent_bytes, bytes);
    exchange->sent_bytes += bytes;
    return bytes;
}

static int keep_bytes(struct exchange *exchange, const char *bytes, size_t count)
{
    size_t needed = exchange->answer_bytes + count;
    if (needed > ANSWER_BYTES_MAX)
        return error_set(&exchange->error, -ERROR_PROTOCOL,
                         "its answer is over %s; check that cluster.etcd names an etcd",
                         format_size(ANSWER_BYTES_MAX).text);
    if (needed > exchange->answer_capacity) {
        char *larger = realloc(exchange->answer, 2 * needed);
        if (larger == NULL)
            return error_no_memory(&exchange->error);
        exchange->answer = larger;
        exchange->answer_capacity = 2 * needed;
    }
    memcpy(exchange->answer + exchange->answer_bytes, bytes, count);
    exchange->answer_bytes = needed;
    return 0;
}

static long status_of(const struct exchange *exchange)
{
    long status = 0;
    libcurl.easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* Gives NULL, and sets the error, unless what has arrived is a good answer from an etcd. */
static json_t *parse_answer(struct exchange *exchange)
{
    const char *text = exchange->answer != NULL ? exchange->answer : "";
    const char *mark = exchange->on_part != NULL ? "result.header" : "header.revision";
    json_t *answer = json_loadb(text, exchange->answer_bytes, 0, NULL);
    if (status_of(exchange) == HTTP_OK && json_find(answer, mark) != NULL)
        return answer;
    failure_of_answer(status_of(exchange), answer, text, exchange->answer_bytes, &exchange->error);
    json_decref(answer);
    return NULL;
}

static int take_part(struct exchange *exchange)
{
    struct error err;
    json_t *part = parse_answer(exchange);
    if (part != NULL && exchange->on_part(exchange, json_find(part, "result"), &err) < 0)
        exchange->error = err;
    json_decref(part);
    exchange->answer_bytes = 0;
    exchange->deadline_ns = FOREVER;
    return exchange->error.code;
}

/* The parts of an endless answer are lines. */
static size_t take_answer(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    for (size_t at = 0, length = 0; at < count; at += length) {
        const char *end = exchange->on_part != NULL ? memchr(bytes + at, '\n', count - at) : NULL;
        length = end != NULL ? (size_t)(end + 1 - bytes) - at : count - at;
        if (keep_bytes(exchange, bytes + at, length) < 0 ||
            (end != NULL && take_part(exchange) < 0))
            return 0;
    }
    return count;
}

/* Only the URL that was given is ever asked: libcurl follows no redirect unless it is told to. */
static bool set_route(CURL *easy, const struct gateway *gateway, const struct exchange *exchange)
{
    char url[ADDRESS_TEXT_BYTES + 32];
    long idle_s = (long)divide_up(min_u64(gateway->patience_ns, 60 * SECOND), 4 * SECOND);
    text_format(url, sizeof(url), "%s%s",
                address_format(&gateway->urls.items[exchange->member]).text, exchange->path);
    /* A watch sends nothing, so only this shows that its connection has been forgotten. */
    libcurl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    libcurl.easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, idle_s);
    libcurl.easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, idle_s);
    libcurl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    if (gateway->urls.count > 1)
        libcurl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS,
                            (long)(EXCHANGE_TIMEOUT_NS / 2 / MILLISECOND));
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    libcurl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* never wait for a look-up that hangs */
    libcurl.easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
    return libcurl.easy_setopt(easy, CURLOPT_URL, url) == CURLE_OK &&
           libcurl.easy_setopt(easy, CURLOPT_PROXY, "") == CURLE_OK;
}

static bool set_file(CURL *easy, CURLoption option, const char *path)
{
    return path[0] == '\0' || libcurl.easy_setopt(easy, option, path) == CURLE_OK;
}

/* The files are read for each new connection, so a renewed certificate needs no restart. */
static bool set_trust(CURL *easy, const struct cluster_conf *conf)
{
    if (conf->etcd_ca_file[0] != '\0')
        libcurl.easy_setopt(easy, CURLOPT_CAPATH, NULL);
    libcurl.easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    /* Without one, OpenSSL would ask the terminal for the password of a key that has one. */
    libcurl.easy_setopt(easy, CURLOPT_KEYPASSWD, "");
    return set_file(easy, CURLOPT_CAINFO, conf->etcd_ca_file) &&
           set_file(easy, CURLOPT_SSLCERT, conf->etcd_cert_file) &&
           set_file(easy, CURLOPT_SSLKEY, conf->etcd_key_file);
}

static void set_transfer(CURL *easy, struct exchange *exchange)
{
    libcurl.easy_setopt(easy, CURLOPT_PRIVATE, exchange);
    libcurl.easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
    libcurl.easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->gateway->headers);
    libcurl.easy_setopt(easy, CURLOPT_POST, 1L);
    libcurl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)exchange->request_bytes);
    libcurl.easy_setopt(easy, CURLOPT_READFUNCTION, give_request);
    libcurl.easy_setopt(easy, CURLOPT_READDATA, exchange);
    libcurl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_answer);
    libcurl.easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

static bool hand_to_curl(struct exchange *exchange)
{
    struct gateway *gateway = exchange->gateway;
    exchange->easy = libcurl.easy_init();
    if (exchange->easy == NULL || exchange->request == NULL)
        return false;
    exchange->request_bytes = strlen(exchange->request);
    set_transfer(exchange->easy, exchange);
    return set_route(exchange->easy, gateway, exchange) &&
           set_trust(exchange->easy, gateway->conf) &&
           libcurl.multi_add_handle(gateway->multi, exchange->easy) == CURLM_OK;
}

void exchange_start(struct exchange *exchange, struct gateway *gateway, json_t *request)
{
    ASSERT(!exchange_is_running(exchange));
    exchange->gateway = gateway;
    exchange->error.code = 0;
    exchange->sent_bytes = 0;
    exchange->detail[0] = '\0';
    exchange->deadline_ns = clock_after(clock_now_ns(), exchange->timeout_ns);
    exchange->request = request != NULL ? json_dumps(request, JSON_COMPACT) : NULL;
    json_decref(request);
    list_append(&gateway->running, &exchange->node);
    if (!hand_to_curl(exchange)) {
        error_format(&exchange->error, -ENOMEM, NO_MEMORY_TEXT);
        exchange->deadline_ns = 0;
    }
}

void exchange_cancel(struct exchange *exchange)
{
    if (!exchange_is_running(exchange))
        return;
    if (exchange->easy != NULL) {
        libcurl.multi_remove_handle(exchange->gateway->multi, exchange->easy);
        libcurl.easy_cleanup(exchange->easy);
    }
    list_remove(&exchange->node);
    free(exchange->request);
    free(exchange->answer);
    exchange->answer = NULL;
    exchange->answer_bytes = 0;
    exchange->answer_capacity = 0;
    exchange->gateway = NULL;
}

static json_t *judge(struct exchange *exchange, CURLcode code)
{
    const struct gateway *gateway = exchange->gateway;
    long system_code = 0;
    if (exchange->error.code != 0)
        return NULL;
    if (code == CURLE_OK && exchange->on_part == NULL)
        return parse_answer(exchange);
    if (code == CURLE_OK && exchange->answer_bytes > 0 && take_part(exchange) < 0)
        return NULL;
    libcurl.easy_getinfo(exchange->easy, CURLINFO_OS_ERRNO, &system_code);
    failure_of_transfer(code, exchange->detail, (int)system_code,
                        etcd_url_has_tls(&gateway->urls.items[exchange->member]), &exchange->error);
    return NULL;
}

static void finish(struct exchange *exchange, CURLcode code)
{
    json_t *answer = judge(exchange, code);
    if (answer == NULL)
        gateway_blame(exchange->gateway, exchange->member, &exchange->error);
    exchange_cancel(exchange);
    exchange->on_end(exchange, answer);
    json_decref(answer);
}

static struct exchange *first_due(struct gateway *gateway)
{
    struct exchange *first = NULL;
    LIST_EACH(exchange, &gateway->running, struct exchange, node)
        if (first == NULL || exchange->deadline_ns < first->deadline_ns)
            first = exchange;
    return first;
}

static void wait_until(struct gateway *gateway, uint64_t until_ns)
{
    const struct exchange *first = first_due(gateway);
    uint64_t now_ns = clock_now_ns();
    if (first != NULL)
        until_ns = min_u64(until_ns, first->deadline_ns);
    uint64_t wait_ns = min_u64(max_u64(until_ns, now_ns) - now_ns, WAIT_MAX_NS);
    libcurl.multi_poll(gateway->multi, NULL, 0, (int)divide_up(wait_ns, MILLISECOND), NULL);
}

void gateway_turn(struct gateway *gateway, uint64_t until_ns)
{
    int count = 0;
    wait_until(gateway, until_ns);
    /* Taken first, so that an answer which came while this process was paused is not late. */
    uint64_t now_ns = clock_now_ns();
    libcurl.multi_perform(gateway->multi, &count);
    for (const CURLMsg *news; (news = libcurl.multi_info_read(gateway->multi, &count)) != NULL;) {
        void *exchange = NULL;
        libcurl.easy_getinfo(news->easy_handle, CURLINFO_PRIVATE, &exchange);
        finish(exchange, news->data.result);
    }
    for (struct exchange *late; (late = first_due(gateway)) != NULL && late->deadline_ns <= now_ns;)
        finish(late, CURLE_OPERATION_TIMEDOUT);
}
