#include "cluster/calls.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cluster/encoding.h"
#include "reactor/loop.h"

/* etcd allows 128 operations, counting those of the largest inner transaction, and 1.5 MiB. */
#define BUNDLE_CALLS_MAX 100
#define BUNDLE_BYTES_MAX (512 * KIB)

struct pending_call *pending_call_create(struct authority_call *call)
{
    struct pending_call *pending = calloc(1, sizeof(*pending));
    call->error.code = 0;
    call->has_swapped = false;
    call->found = NULL;
    call->found_revision = 0;
    if (pending == NULL) {
        error_format(&call->error, -ENOMEM, NO_MEMORY_TEXT);
        loop_post(call->core, &call->job);
        return NULL;
    }
    list_init(&pending->node);
    pending->call = call;
    pending->deadline_ns = clock_now_ns() + EXCHANGE_TIMEOUT_NS;
    return pending;
}

static void end_call(struct pending_call *pending)
{
    struct authority_call *call = pending->call;
    list_remove(&pending->node);
    free(pending);
    loop_post(call->core, &call->job);
}

void pending_call_fail(struct pending_call *pending, const struct error *why)
{
    pending->call->error = *why;
    end_call(pending);
}

static json_t *encode_read(const char *prefix, const struct authority_call *call)
{
    return json_pack("{s:{s:o}}", "request_range", "key", encode_key(prefix, call->key));
}

static json_t *encode_change(const char *prefix, const struct authority_call *call)
{
    json_t *key = encode_key(prefix, call->key);
    if (call->value == NULL)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", key);
    return json_pack("{s:{s:o,s:o}}", "request_put", "key", key, "value", encode_text(call->value));
}

static json_t *encode_call(const char *prefix, const struct authority_call *call)
{
    if (call->verb == AUTHORITY_READ)
        return encode_read(prefix, call);
    json_t *condition =
        json_pack("{s:o,s:s,s:s,s:o}", "key", encode_key(prefix, call->key), "target", "MOD",
                  "result", "EQUAL", "mod_revision", encode_number(call->revision));
    return json_pack("{s:{s:[o],s:[o,o],s:[o]}}", "request_txn", "compare", condition, "success",
                     encode_change(prefix, call), encode_read(prefix, call), "failure",
                     encode_read(prefix, call));
}

static int decode_call(struct authority_call *call, const json_t *response, struct error *err)
{
    if (call->verb == AUTHORITY_SWAP) {
        const json_t *steps = json_find(response, "response_txn.responses");
        call->has_swapped = json_is_true(json_find(response, "response_txn.succeeded"));
        response = json_array_get(steps, call->has_swapped ? 1 : 0);
    }
    if (json_find(response, "response_range") == NULL)
        return error_set(err, -ERROR_PROTOCOL,
                         "its answer does not fit the request; use etcd 3.4 or later");
    const json_t *pair = json_array_get(json_find(response, "response_range.kvs"), 0);
    if (pair == NULL)
        return 0;
    call->found_revision = decode_number(pair, "mod_revision");
    return decode_text(pair, "value", &call->found, err);
}

static void take_answer(struct bundle *bundle, const json_t *answer)
{
    const json_t *responses = json_find(answer, "responses");
    size_t index = 0;
    LIST_EACH(pending, &bundle->pending, struct pending_call, node) {
        struct authority_call *call = pending->call;
        if (decode_call(call, json_array_get(responses, index++), &call->error) < 0)
            gateway_blame(bundle->calls->gateway, bundle->exchange.member, &call->error);
        end_call(pending);
    }
}

/* A swap that may have been made is not repeated, since it would then seem to have lost a race. */
static void take_failure(struct bundle *bundle)
{
    struct calls *calls = bundle->calls;
    struct list again;
    list_init(&again);
    gateway_pass_over(calls->gateway, bundle->exchange.member);
    LIST_EACH(pending, &bundle->pending, struct pending_call, node) {
        list_remove(&pending->node);
        if (++pending->tries == calls->gateway->urls.count ||
            (pending->call->verb == AUTHORITY_SWAP && bundle->exchange.sent_bytes > 0))
            pending_call_fail(pending, &bundle->exchange.error);
        else
            list_append(&again, &pending->node);
    }
    list_splice(&again, &calls->waiting);
    list_splice(&calls->waiting, &again);
}

static void on_end(struct exchange *exchange, const json_t *answer)
{
    struct bundle *bundle = OWNER_OF(exchange, struct bundle, exchange);
    bundle->calls->last_failure = exchange->error;
    if (answer != NULL)
        take_answer(bundle, answer);
    else
        take_failure(bundle);
}

void calls_init(struct calls *calls, struct gateway *gateway)
{
    *calls = (struct calls){ .gateway = gateway };
    list_init(&calls->waiting);
    for (struct bundle *bundle = calls->bundles; bundle < calls->bundles + BUNDLES_MAX; bundle++) {
        bundle->exchange = (struct exchange){ .path = "/v3/kv/txn",
                                              .timeout_ns = EXCHANGE_TIMEOUT_NS,
                                              .on_end = on_end };
        bundle->calls = calls;
        list_init(&bundle->pending);
    }
}

/* Reads go apart, since they need no sync and work in a full etcd. A key may be changed once. */
static bool can_join(struct bundle *bundle, const struct authority_call *call)
{
    LIST_EACH(pending, &bundle->pending, struct pending_call, node)
        if (pending->call->verb != call->verb || strcmp(pending->call->key, call->key) == 0)
            return false;
    return true;
}

static void fill(struct bundle *bundle)
{
    unsigned count = 0;
    uint64_t bytes = 0;
    LIST_EACH(pending, &bundle->calls->waiting, struct pending_call, node) {
        const struct authority_call *call = pending->call;
        if (!can_join(bundle, call))
            continue;
        bytes += call->verb == AUTHORITY_SWAP && call->value != NULL ? strlen(call->value) : 0;
        if (count == BUNDLE_CALLS_MAX || (count > 0 && bytes > BUNDLE_BYTES_MAX))
            return;
        count++;
        list_remove(&pending->node);
        list_append(&bundle->pending, &pending->node);
    }
}

static json_t *encode_bundle(struct bundle *bundle)
{
    const char *prefix = bundle->calls->gateway->conf->prefix;
    json_t *steps = json_array();
    LIST_EACH(pending, &bundle->pending, struct pending_call, node) {
        if (json_array_append_new(steps, encode_call(prefix, pending->call)) < 0) {
            json_decref(steps);
            return NULL;
        }
    }
    return json_pack("{s:o}", "success", steps);
}

static void fail_overdue(struct calls *calls)
{
    uint64_t now_ns = clock_now_ns();
    LIST_EACH(pending, &calls->waiting, struct pending_call, node) {
        struct error why = calls->last_failure;
        if (pending->deadline_ns > now_ns)
            return;
        if (why.code == 0) {
            error_format(&why, -ERROR_AWAY, "it is too slow for this many changes; see its log");
            gateway_blame(calls->gateway, calls->gateway->member, &why);
        }
        pending_call_fail(pending, &why);
    }
}

void calls_send(struct calls *calls)
{
    for (struct bundle *bundle = calls->bundles; bundle < calls->bundles + BUNDLES_MAX; bundle++) {
        if (exchange_is_running(&bundle->exchange))
            continue;
        fail_overdue(calls);
        if (list_is_empty(&calls->waiting))
            return;
        fill(bundle);
        bundle->exchange.member = calls->gateway->member;
        exchange_start(&bundle->exchange, calls->gateway, encode_bundle(bundle));
    }
}

void calls_fail_all(struct calls *calls, const struct error *why)
{
    for (struct bundle *bundle = calls->bundles; bundle < calls->bundles + BUNDLES_MAX; bundle++) {
        exchange_cancel(&bundle->exchange);
        list_splice(&calls->waiting, &bundle->pending);
    }
    LIST_EACH(pending, &calls->waiting, struct pending_call, node)
        pending_call_fail(pending, why);
}
