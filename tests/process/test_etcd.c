/* The authority against a real etcd: swaps and the watch, through outages, restores and TLS. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "cluster/etcd.h"
#include "daemon/allocate.h"
#include "reactor/loop.h"
#include "support/etcd.h"
#include "support/sockets.h"

#define PATIENCE_NS (180 * SECOND)
#define BURST 2500 /* more than a request, and more than a page of the list */

static struct conf conf;
static struct core *core;
static struct authority *authority;
static unsigned running;

/* What the watch has told. */
static struct {
    pthread_mutex_t lock;
    json_t *values;
    unsigned listings;
    struct error loss; /* since the last listing */
} seen = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void take(const struct authority_entry *entries, size_t count, bool is_whole)
{
    pthread_mutex_lock(&seen.lock);
    if (is_whole) {
        json_object_clear(seen.values);
        seen.listings++;
        seen.loss.code = 0;
    }
    for (size_t i = 0; i < count; i++)
        if (entries[i].value == NULL)
            json_object_del(seen.values, entries[i].key);
        else
            json_object_set_new(seen.values, entries[i].key, json_string(entries[i].value));
    pthread_mutex_unlock(&seen.lock);
}

static void on_listed(struct authority_watcher *watcher, const struct authority_entry *entries,
                      size_t count)
{
    take(entries, count, true);
}

static void on_changed(struct authority_watcher *watcher, const struct authority_entry *entries,
                       size_t count)
{
    take(entries, count, false);
}

static void on_lost(struct authority_watcher *watcher, const struct error *why)
{
    pthread_mutex_lock(&seen.lock);
    seen.loss = *why;
    pthread_mutex_unlock(&seen.lock);
}

#define AWAIT_SEEN(condition)                                             \
    for (uint64_t end_ns = clock_now_ns() + PATIENCE_NS;; usleep(1000)) { \
        pthread_mutex_lock(&seen.lock);                                   \
        bool is_true = (condition);                                       \
        pthread_mutex_unlock(&seen.lock);                                 \
        if (is_true)                                                      \
            break;                                                        \
        if (clock_now_ns() > end_ns)                                      \
            fail_with("never came true: " #condition);                    \
    }

/* An empty value stands for none. */
static void await_value(const char *key, const char *value)
{
    AWAIT_SEEN(seen.listings > 0 && seen.loss.code == 0 &&
               strcmp(json_find_text(seen.values, key), value) == 0);
}

static void await_loss(const char *part)
{
    AWAIT_SEEN(seen.loss.code != 0 && strstr(seen.loss.text, part) != NULL);
}

static void disconnect(void)
{
    if (authority == NULL)
        return;
    etcd_destroy(authority);
    authority = NULL;
    loop_destroy(core);
    conf_destroy(&conf);
    json_decref(seen.values);
}

static void connect_with(const char *settings, const char *more)
{
    static struct authority_watcher watcher = { on_listed, on_changed, on_lost };
    char words[1024];
    struct error err;
    disconnect();
    conf_init(&conf);
    text_format(words, sizeof(words), "%s %s", settings, more);
    for (char *word = strtok(words, " "); word != NULL; word = strtok(NULL, " "))
        check_ok(conf_assign(&conf, word, &err), &err);
    check_ok(conf_finish(&conf, &err), &err);
    check_ok(loop_create(&core, &err), &err);
    check_ok(etcd_create(&authority, &conf, &err), &err);
    seen.values = json_object();
    seen.listings = 0;
    seen.loss.code = 0;
    authority->ops->watch(authority, &watcher);
}

static int leave(void **state)
{
    disconnect();
    return processes_leave(state);
}

#define etcd_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, leave)

static void on_done(struct job *job)
{
    running--;
}

static void submit(struct authority_call *call, enum authority_verb verb, const char *key,
                   const char *value, uint64_t revision)
{
    free(call->found);
    *call = (struct authority_call){
        .verb = verb, .value = value, .revision = revision, .core = core, .job.done = on_done
    };
    text_format(call->key, sizeof(call->key), "%s", key);
    running++;
    authority->ops->submit(authority, call);
}

static void await_calls(void)
{
    while (running > 0)
        loop_turn(core);
}

/* The answer is valid until the next. */
static const struct authority_call *attempt(enum authority_verb verb, const char *key,
                                            const char *value, uint64_t revision)
{
    static struct authority_call call;
    submit(&call, verb, key, value, revision);
    await_calls();
    return &call;
}

static const struct authority_call *answered(const struct authority_call *call)
{
    check_ok(call->error.code, &call->error);
    return call;
}

#define swap(key, value, revision) answered(attempt(AUTHORITY_SWAP, key, value, revision))
#define read_key(key) answered(attempt(AUTHORITY_READ, key, NULL, 0))

/* As a broker does it: an attempt may fail while etcd's members change. */
static void insist_on(const char *key, const char *value)
{
    uint64_t revision = 0;
    for (uint64_t end_ns = clock_now_ns() + PATIENCE_NS; clock_now_ns() < end_ns; usleep(10000)) {
        const struct authority_call *call = attempt(AUTHORITY_SWAP, key, value, revision);
        if (call->found != NULL && strcmp(call->found, value) == 0)
            return;
        revision = call->error.code == 0 ? call->found_revision : revision;
    }
    fail_with("etcd never took %s", key);
}

static void a_key_changes_only_from_the_revision_that_is_named(void **state)
{
    struct etcd_server etcd = { 0 };
    etcd_servers_start(&etcd, 1);
    etcd_server_ask(&etcd, "put /ours2/a theirs");
    connect_with(etcd.settings, "cluster.prefix=/ours/");
    assert_null(read_key("a")->found);
    const struct authority_call *call = swap("a", "\"één\"\n", 0);
    uint64_t first = call->found_revision;
    assert_true(call->has_swapped);
    await_value("a", "\"één\"\n");

    call = swap("a", "two", 0);
    assert_false(call->has_swapped);
    assert_string_equal(call->found, "\"één\"\n");
    assert_int_equal(call->found_revision, first);
    uint64_t second = swap("a", "two", first)->found_revision;
    assert_string_equal(etcd_server_ask(&etcd, "get /ours/a"), "/ours/a\ntwo\n");
    assert_int_equal(read_key("a")->found_revision, second);
    await_value("a", "two");

    assert_false(swap("a", NULL, first)->has_swapped);
    assert_true(swap("a", NULL, second)->has_swapped);
    AWAIT_SEEN(json_object_size(seen.values) == 0);
    authority->ops->stop(authority);
    assert_int_equal(attempt(AUTHORITY_READ, "a", NULL, 0)->error.code, -ERROR_STOPPED);
}

static uint64_t revision_of(const struct etcd_server *etcd)
{
    const char *fields = etcd_server_ask(etcd, "get none --write-out=fields");
    check_contains(fields, "\"Revision\" : ");
    return strtoull(strstr(fields, "\"Revision\" : ") + strlen("\"Revision\" : "), NULL, 10);
}

/* Each transaction is a revision, and costs etcd a sync. */
static void a_burst_shares_transactions_and_each_race_has_one_winner(void **state)
{
    struct etcd_server etcd = { 0 };
    struct authority_call *calls = allocate(BURST + 10, sizeof(*calls));
    unsigned winners = 0;
    char key[32];
    etcd_servers_start(&etcd, 1);
    connect_with(etcd.settings, "");
    for (unsigned i = 0; i < BURST + 10; i++)
        submit(&calls[i], AUTHORITY_SWAP, text_format(key, sizeof(key), "k%u", i < 11 ? 10 : i),
               "v", 0);
    await_calls();
    for (unsigned i = 0; i < BURST + 10; i++) {
        winners += i < 11 && calls[i].has_swapped;
        if (calls[i].error.code != 0) /* a busy host may be too slow for one attempt */
            insist_on(calls[i].key, "v");
        else
            assert_true(i < 11 || calls[i].has_swapped);
        free(calls[i].found);
    }
    free(calls);
    assert_int_equal(winners, 1);
    AWAIT_SEEN(json_object_size(seen.values) == BURST);
    assert_in_range(revision_of(&etcd), BURST / 100, BURST / 2);
    connect_with(etcd.settings, "");
    AWAIT_SEEN(json_object_size(seen.values) == BURST);
}

static void the_watch_outlives_a_restart_a_compaction_and_a_restore(void **state)
{
    struct etcd_server etcd = { 0 };
    etcd_servers_start(&etcd, 1);
    connect_with(etcd.settings, "");
    insist_on("a", "old");
    etcd_server_back_up(&etcd);
    insist_on("a", "new");
    insist_on("b", "new");
    await_value("b", "new");
    etcd_server_ask(&etcd, "compact --physical %" PRIu64, revision_of(&etcd));

    etcd_server_kill(&etcd);
    await_loss(etcd.url);
    check_contains(attempt(AUTHORITY_READ, "a", NULL, 0)->error.text, "check that etcd runs");
    etcd_server_revive(&etcd);
    insist_on("c", "new");
    await_value("c", "new");

    etcd_server_restore(&etcd);
    await_value("a", "old");
    AWAIT_SEEN(json_object_size(seen.values) == 1);
    insist_on("d", "new");
    await_value("d", "new");
}

static void another_member_stands_in_for_one_that_is_silent_or_dead(void **state)
{
    struct etcd_server members[3] = { 0 };
    etcd_servers_start(members, 3);
    connect_with(members->settings, "pipeline.peer_timeout=1s");
    insist_on("a", "1");
    await_value("a", "1");
    kill(members[0].process->pid, SIGSTOP);
    insist_on("a", "2");
    await_value("a", "2");

    etcd_server_kill(&members[0]);
    etcd_server_kill(&members[1]);
    await_loss("etcd at ");
    etcd_server_revive(&members[0]);
    insist_on("a", "3");
    await_value("a", "3");
}

static void tls_needs_the_right_authority_and_a_certificate(void **state)
{
    struct etcd_server etcd = { .has_tls = true };
    char plain[128];
    etcd_servers_start(&etcd, 1);
    connect_with(etcd.settings, "");
    insist_on("a", "1");
    await_value("a", "1");

    connect_with(etcd.settings, "cluster.etcd_ca_file=client.pem");
    await_loss("set cluster.etcd_ca_file");
    connect_with(etcd.settings, "cluster.etcd_cert_file= cluster.etcd_key_file=");
    await_loss("set cluster.etcd_cert_file");
    connect_with(etcd.settings, "cluster.etcd_key_file=ca.key");
    await_loss("belong together");
    connect_with(text_format(plain, sizeof(plain), "cluster.etcd=http%s", strchr(etcd.url, ':')),
                 "");
    await_loss("write https://");
}

static void a_proxy_in_the_environment_is_not_used(void **state)
{
    struct etcd_server etcd = { 0 };
    struct pollfd proxy = { socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), POLLIN, 0 };
    char url[64];
    etcd_servers_start(&etcd, 1);
    text_format(url, sizeof(url), "http://127.0.0.1:%u",
                ntohs(listen_on_loopback(proxy.fd).sin_port));
    setenv("http_proxy", url, true);
    unsetenv("no_proxy");
    unsetenv("NO_PROXY");
    connect_with(etcd.settings, "");
    attempt(AUTHORITY_READ, "a", NULL, 0);
    assert_int_equal(poll(&proxy, 1, 0), 0);
    insist_on("a", "1");
    close(proxy.fd);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        etcd_test(a_key_changes_only_from_the_revision_that_is_named),
        etcd_test(a_burst_shares_transactions_and_each_race_has_one_winner),
        etcd_test(the_watch_outlives_a_restart_a_compaction_and_a_restore),
        etcd_test(another_member_stands_in_for_one_that_is_silent_or_dead),
        etcd_test(tls_needs_the_right_authority_and_a_certificate),
        etcd_test(a_proxy_in_the_environment_is_not_used),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
