#include "weir/agent/cluster.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/diag.h"
#include "cluster/keys.h"
#include "cluster/range.h"
#include "daemon/allocate.h"

#define START_TIMEOUT_NS (30 * SECOND)
#define START_POLL_NS (20 * MILLISECOND)

static bool has_own_etcd(const struct agent_host *host)
{
    return host->credentials.key[0] != '\0';
}

int cluster_configure(const struct agent_host *host, struct conf *conf, struct error *err)
{
    const char *const files[][2] = { { "cluster.etcd_ca_file", host->credentials.certificate },
                                     { "cluster.etcd_cert_file", host->credentials.certificate },
                                     { "cluster.etcd_key_file", host->credentials.key } };
    for (size_t i = 0; has_own_etcd(host) && i < COUNT_OF(files); i++)
        if (conf_set(conf, files[i][0], files[i][1], "weir run", err) < 0)
            return error_code(err);
    return 0;
}

static int await_answer(struct own_etcd *etcd, const struct conf *conf, struct error *err)
{
    uint64_t deadline_ns = clock_now_ns() + START_TIMEOUT_NS;
    for (uint64_t count = 0; range_count(conf, "", &count, err) < 0;) {
        child_await_any(START_POLL_NS);
        if (own_etcd_check(etcd, err) < 0)
            return error_code(err);
        if (!error_can_pass(err->code) || clock_now_ns() > deadline_ns)
            return error_prefix(err, "the run's etcd has not started");
    }
    return 0;
}

static int await_start(struct agent_host *host, struct error *err)
{
    struct conf conf;
    conf_init(&conf);
    bool has_failed = conf_set(&conf, "cluster.etcd", host->etcd.url.text, "weir run", err) < 0 ||
                      cluster_configure(host, &conf, err) < 0 || conf_finish(&conf, err) < 0 ||
                      await_answer(&host->etcd, &conf, err) < 0;
    conf_destroy(&conf);
    return has_failed ? error_code(err) : 0;
}

json_t *cluster_start_etcd(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *address = json_find_text(request, "host");
    char folder[PATH_MAX];
    if (has_own_etcd(host)) {
        error_format(err, -EEXIST, "the run has an etcd already");
        return NULL;
    }
    json_t *pair = credentials_invent(address, err);
    if (pair != NULL && credentials_save(&host->credentials, pair, err) == 0 &&
        agent_host_make_scratch(host, json_find_text(request, "parent"), folder, err) == 0 &&
        own_etcd_start(&host->etcd, address, folder, &host->credentials, err) == 0 &&
        await_start(host, err) == 0)
        return json_pack("{ss so}", "url", host->etcd.url.text, "credentials", pair);
    json_decref(pair);
    return NULL;
}

json_t *cluster_trust_etcd(struct agent_host *host, const json_t *request, struct error *err)
{
    return credentials_save(&host->credentials, json_find(request, "credentials"), err) < 0
               ? NULL
               : json_object();
}

/* The prefix is emptied after the run, which must never take another cluster's keys with it. */
static int claim(struct agent_host *host, struct daemon_spec *spec, struct error *err)
{
    uint64_t count = 0;
    if (host->claim != NULL || !conf_has_etcd(&spec->conf))
        return error_set(err, -EINVAL, "a run claims one prefix, in one etcd");
    if (host->etcd.pid == 0 && range_count(&spec->conf, "", &count, err) < 0)
        return error_code(err);
    if (count > 0)
        return error_set(err, -EEXIST, "etcd has keys under %s already; run again",
                         spec->conf.cluster.prefix);
    host->claim = allocate(1, sizeof(*host->claim));
    return conf_copy(host->claim, &spec->conf, err) < 0 ? error_code(err)
                                                        : conf_finish(host->claim, err);
}

json_t *cluster_claim(struct agent_host *host, const json_t *request, struct error *err)
{
    return agent_host_each_daemon(host, request, claim, NULL, err) == 0 ? json_object() : NULL;
}

json_t *cluster_count_brokers(struct agent_host *host, const json_t *request, struct error *err)
{
    uint64_t count = 0;
    if (host->claim != NULL && range_count(host->claim, KEYS_OF_BROKERS, &count, err) < 0)
        return error_can_pass(err->code) ? json_pack("{so}", "trouble", json_readable(err->text))
                                         : NULL;
    return json_pack("{so}", "registered", json_count(count));
}

/* Another host's brokers may still write. Its agent then does this too, after them. */
void cluster_clean_up(struct agent_host *host)
{
    struct error err;
    if (host->claim != NULL) {
        if (!has_own_etcd(host) && range_delete(host->claim, &err) < 0)
            diag_warning("the run's keys may be left, for \"etcdctl del --prefix %s\": %s",
                         host->claim->cluster.prefix, err.text);
        conf_destroy(host->claim);
        free(host->claim);
    }
    own_etcd_stop(&host->etcd);
    credentials_remove(&host->credentials);
}
