#include "cluster/watch.h"

#include "base/clock.h"
#include "cluster/failure.h"

#define PAGE_KEYS 1000
#define REST_NS (250 * MILLISECOND) /* between rounds of all the URLs */

/* A probe is due, and has failed, well within the patience, which leaves time for another URL. */
#define PROBES_PER_PATIENCE 4

void watch_stop(struct watch *watch)
{
    exchange_cancel(&watch->page);
    exchange_cancel(&watch->changes);
    exchange_cancel(&watch->probe);
    entries_clear(&watch->listed);
    watch->state = WATCH_RESTING;
}

static void say_lost(struct watch *watch)
{
    if (!watch->is_lost)
        watch->watcher->on_lost(watch->watcher, &watch->why);
    watch->is_lost = true;
}

static void list_again(struct watch *watch, bool is_urgent)
{
    watch_stop(watch);
    watch->due_ns = is_urgent ? 0 : watch->began_ns + REST_NS;
}

/* A watch that breaks is no loss, unless every URL then fails or time runs out. */
static void fail(struct watch *watch, const struct error *why)
{
    unsigned count = watch->gateway->urls.count;
    watch->why = *why;
    watch->failures += watch->state != WATCH_FOLLOWING;
    gateway_pass_over(watch->gateway, watch->member);
    list_again(watch, watch->failures % count != 0);
    if (watch->failures >= count)
        say_lost(watch);
}

static void ask(struct watch *watch, struct exchange *exchange, json_t *request)
{
    exchange->member = watch->member;
    exchange_start(exchange, watch->gateway, request);
}

static void ask_for_page(struct watch *watch, json_t *first_key)
{
    ask(watch, &watch->page,
        json_pack("{s:o,s:o,s:o,s:o}", "key", first_key, "range_end",
                  encode_prefix_end(watch->gateway->conf->prefix), "limit",
                  encode_number(PAGE_KEYS), "revision", encode_number(watch->revision)));
}

static void start_listing(struct watch *watch)
{
    watch->state = WATCH_LISTING;
    watch->member = watch->gateway->member;
    watch->revision = 0;
    watch->began_ns = clock_now_ns();
    watch->due_ns = FOREVER;
    ask_for_page(watch, encode_text(watch->gateway->conf->prefix));
}

static void ask_for_changes(struct watch *watch)
{
    const char *prefix = watch->gateway->conf->prefix;
    watch->state = WATCH_OPENING;
    ask(watch, &watch->changes,
        json_pack("{s:{s:o,s:o,s:o}}", "create_request", "key", encode_text(prefix), "range_end",
                  encode_prefix_end(prefix), "start_revision", encode_number(watch->revision + 1)));
}

static int take_page(struct watch *watch, const json_t *answer, struct error *err)
{
    const char *last_key = NULL;
    JSON_EACH(pair, json_find(answer, "kvs")) {
        last_key = json_find_text(pair, "key");
        if (entries_add(&watch->listed, watch->gateway->conf->prefix, pair, false, err) < 0)
            return gateway_blame(watch->gateway, watch->member, err);
    }
    watch->heard_ns = clock_now_ns();
    if (watch->revision == 0)
        watch->revision = decode_number(answer, "header.revision");
    if (json_is_true(json_find(answer, "more")) && last_key != NULL)
        ask_for_page(watch, encode_key_after(last_key));
    else
        ask_for_changes(watch);
    return 0;
}

static void on_page(struct exchange *exchange, const json_t *answer)
{
    struct watch *watch = OWNER_OF(exchange, struct watch, page);
    struct error err;
    if (answer == NULL)
        fail(watch, &exchange->error);
    else if (take_page(watch, answer, &err) < 0)
        fail(watch, &err);
}

static void note_alive(struct watch *watch)
{
    watch->heard_ns = clock_now_ns();
    watch->due_ns = watch->heard_ns + watch->gateway->patience_ns / PROBES_PER_PATIENCE;
}

static void start_following(struct watch *watch)
{
    watch->state = WATCH_FOLLOWING;
    watch->failures = 0;
    watch->is_lost = false;
    watch->watcher->on_listed(watch->watcher, watch->listed.items, watch->listed.count);
    entries_clear(&watch->listed);
    note_alive(watch);
}

static int take_events(struct watch *watch, const json_t *events, struct error *err)
{
    struct entries changed = { 0 };
    int status = 0;
    JSON_EACH(event, events) {
        /* The other type is the zero of its kind, and so is left out. */
        bool is_deleted = json_find_text(event, "type")[0] == 'D';
        watch->revision = max_u64(watch->revision, decode_number(event, "kv.mod_revision"));
        if (status == 0)
            status = entries_add(&changed, watch->gateway->conf->prefix, json_find(event, "kv"),
                                 is_deleted, err);
    }
    if (status == 0 && changed.count > 0)
        watch->watcher->on_changed(watch->watcher, changed.items, changed.count);
    entries_clear(&changed);
    return status;
}

static int on_changes(struct exchange *exchange, const json_t *part, struct error *err)
{
    struct watch *watch = OWNER_OF(exchange, struct watch, changes);
    if (decode_number(part, "compact_revision") != 0)
        return error_set(err, -ERROR_AWAY,
                         "it has compacted changes that had not been read; keep more of them "
                         "with its --auto-compaction-retention");
    if (json_is_true(json_find(part, "canceled")))
        return failure_of_message(json_find_text(part, "cancel_reason"), err);
    if (watch->state == WATCH_OPENING)
        start_following(watch);
    return take_events(watch, json_find(part, "events"), err);
}

static void on_changes_end(struct exchange *exchange, const json_t *answer)
{
    fail(OWNER_OF(exchange, struct watch, changes), &exchange->error);
}

static void start_probe(struct watch *watch)
{
    watch->due_ns = FOREVER;
    watch->probed_revision = watch->revision;
    ask(watch, &watch->probe,
        json_pack("{s:o,s:b}", "key", encode_text(watch->gateway->conf->prefix), "count_only", 1));
}

/* Behind a proxy, etcd can be restored while the watch's connection lasts. */
static void on_probe(struct exchange *exchange, const json_t *answer)
{
    struct watch *watch = OWNER_OF(exchange, struct watch, probe);
    if (answer == NULL) {
        fail(watch, &exchange->error);
        return;
    }
    uint64_t revision = decode_number(answer, "header.revision");
    note_alive(watch);
    watch->revision = max_u64(watch->revision, revision);
    if (revision < watch->probed_revision)
        list_again(watch, true);
}

void watch_start(struct watch *watch, struct gateway *gateway, struct authority_watcher *watcher)
{
    *watch = (struct watch){
        .gateway = gateway,
        .watcher = watcher,
        .page = { .path = "/v3/kv/range", .timeout_ns = EXCHANGE_TIMEOUT_NS, .on_end = on_page },
        .changes = { .path = "/v3/watch",
                     .timeout_ns = EXCHANGE_TIMEOUT_NS,
                     .on_part = on_changes,
                     .on_end = on_changes_end },
        .probe = { .path = "/v3/kv/range",
                   .timeout_ns = min_u64(gateway->patience_ns / 2, EXCHANGE_TIMEOUT_NS),
                   .on_end = on_probe },
        .heard_ns = clock_now_ns(),
    };
    failure_of_transfer(CURLE_OPERATION_TIMEDOUT, "", 0, false, &watch->why);
    gateway_blame(gateway, gateway->member, &watch->why);
}

uint64_t watch_run(struct watch *watch)
{
    uint64_t now_ns = clock_now_ns();
    if (watch->due_ns <= now_ns && watch->state == WATCH_RESTING)
        start_listing(watch);
    else if (watch->due_ns <= now_ns)
        start_probe(watch);
    if (watch->state == WATCH_FOLLOWING || watch->is_lost)
        return watch->due_ns;
    uint64_t lost_ns = clock_after(watch->heard_ns, watch->gateway->patience_ns);
    if (lost_ns > now_ns)
        return min_u64(watch->due_ns, lost_ns);
    say_lost(watch);
    return watch->due_ns;
}
