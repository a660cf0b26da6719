#include "cluster/range.h"

#include <string.h>

#include "cluster/encoding.h"
#include "cluster/gateway.h"

struct question {
    struct exchange exchange;
    uint64_t count;
};

static void on_end(struct exchange *exchange, const json_t *answer)
{
    OWNER_OF(exchange, struct question, exchange)->count = decode_number(answer, "count");
}

/* Both requests can be repeated, so each URL gets its turn. */
static int ask_members(struct gateway *gateway, struct question *question, json_t *request)
{
    struct exchange *exchange = &question->exchange;
    for (exchange->member = 0; exchange->member < gateway->urls.count; exchange->member++) {
        exchange_start(exchange, gateway, json_incref(request));
        while (exchange_is_running(exchange))
            gateway_turn(gateway, FOREVER);
        if (exchange->error.code == 0)
            break;
    }
    return exchange->error.code;
}

/* Takes over the request. */
static int ask(const struct conf *conf, const char *path, json_t *request, uint64_t *count,
               struct error *err)
{
    struct question question = {
        .exchange = { .path = path, .timeout_ns = EXCHANGE_TIMEOUT_NS, .on_end = on_end }
    };
    struct gateway gateway;
    int status = gateway_init(&gateway, conf, err);
    if (status == 0 && (status = ask_members(&gateway, &question, request)) < 0)
        *err = question.exchange.error;
    gateway_destroy(&gateway);
    json_decref(request);
    *count = question.count;
    return status;
}

int range_count(const struct conf *conf, const char *part, uint64_t *count, struct error *err)
{
    char end[ETCD_PREFIX_BYTES + AUTHORITY_KEY_BYTES];
    text_format(end, sizeof(end), "%s%s", conf->cluster.prefix, part);
    end[strlen(end) - 1]++;
    return ask(conf, "/v3/kv/range",
               json_pack("{s:o,s:o,s:b}", "key", encode_key(conf->cluster.prefix, part),
                         "range_end", encode_text(end), "count_only", true),
               count, err);
}

int range_delete(const struct conf *conf, struct error *err)
{
    uint64_t unused = 0;
    return ask(conf, "/v3/kv/deleterange",
               json_pack("{s:o,s:o}", "key", encode_text(conf->cluster.prefix), "range_end",
                         encode_prefix_end(conf->cluster.prefix)),
               &unused, err);
}
