#include "cluster/etcd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "cluster/calls.h"
#include "cluster/watch.h"
#include "reactor/thread.h"

struct etcd {
    struct authority authority;
    struct thread thread;

    pthread_mutex_t lock; /* for these three */
    struct list submitted;
    struct authority_watcher *watcher;
    bool is_stopped;

    /* The thread's. */
    struct gateway gateway;
    struct calls calls;
    struct watch watch;
};

static const struct error stopped = { -ERROR_STOPPED, "the connection to etcd is being closed" };

static struct etcd *etcd_of(struct authority *authority)
{
    return OWNER_OF(authority, struct etcd, authority);
}

/* Returns whether to go on. */
static bool take_mail(struct etcd *etcd)
{
    pthread_mutex_lock(&etcd->lock);
    bool is_stopped = etcd->is_stopped;
    list_splice(&etcd->calls.waiting, &etcd->submitted);
    if (etcd->watcher != NULL && etcd->watch.watcher == NULL)
        watch_start(&etcd->watch, &etcd->gateway, etcd->watcher);
    pthread_mutex_unlock(&etcd->lock);
    return !is_stopped;
}

static void *run(void *argument)
{
    struct etcd *etcd = argument;
    while (take_mail(etcd)) {
        calls_send(&etcd->calls);
        gateway_turn(&etcd->gateway,
                     etcd->watch.watcher != NULL ? watch_run(&etcd->watch) : FOREVER);
    }
    watch_stop(&etcd->watch);
    calls_fail_all(&etcd->calls, &stopped);
    return NULL;
}

static void submit(struct authority *authority, struct authority_call *call)
{
    struct etcd *etcd = etcd_of(authority);
    struct pending_call *pending = pending_call_create(call);
    if (pending == NULL)
        return;
    pthread_mutex_lock(&etcd->lock);
    bool is_stopped = etcd->is_stopped;
    bool is_first = list_is_empty(&etcd->submitted);
    if (!is_stopped)
        list_append(&etcd->submitted, &pending->node);
    pthread_mutex_unlock(&etcd->lock);
    if (is_stopped)
        pending_call_fail(pending, &stopped);
    else if (is_first)
        gateway_wake(&etcd->gateway);
}

static void watch(struct authority *authority, struct authority_watcher *watcher)
{
    struct etcd *etcd = etcd_of(authority);
    pthread_mutex_lock(&etcd->lock);
    ASSERT(etcd->watcher == NULL);
    etcd->watcher = watcher;
    pthread_mutex_unlock(&etcd->lock);
    gateway_wake(&etcd->gateway);
}

static void stop(struct authority *authority)
{
    struct etcd *etcd = etcd_of(authority);
    pthread_mutex_lock(&etcd->lock);
    bool was_stopped = etcd->is_stopped;
    etcd->is_stopped = true;
    pthread_mutex_unlock(&etcd->lock);
    if (was_stopped)
        return;
    gateway_wake(&etcd->gateway);
    pthread_join(etcd->thread.id, NULL);
}

static int check_file(const struct conf *conf, const char *key, struct error *err)
{
    const char *path = conf_text(conf, key);
    if (path[0] == '\0')
        return 0;
    if (path_is_folder(path))
        error_format(err, -EISDIR, "%.200s is a folder; give a PEM file", path);
    else if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) < 0)
        error_format_system(err, -errno, "this user cannot read %.200s", path);
    else
        return 0;
    return conf_blame(conf, key, err);
}

int etcd_check(const struct conf *conf, struct error *err)
{
    if (check_file(conf, "cluster.etcd_ca_file", err) < 0 ||
        check_file(conf, "cluster.etcd_cert_file", err) < 0 ||
        check_file(conf, "cluster.etcd_key_file", err) < 0)
        return error_code(err);
    return libcurl_load(err) < 0 ? conf_blame(conf, "cluster.etcd", err) : 0;
}

int etcd_create(struct authority **out, const struct conf *conf, struct error *err)
{
    static const struct authority_ops ops = { .submit = submit, .watch = watch, .stop = stop };
    ASSERT(conf_has_etcd(conf));
    struct etcd *etcd = calloc(1, sizeof(*etcd));
    if (etcd == NULL)
        return error_no_memory(err);
    etcd->authority.ops = &ops;
    pthread_mutex_init(&etcd->lock, NULL);
    list_init(&etcd->submitted);
    calls_init(&etcd->calls, &etcd->gateway);
    if (gateway_init(&etcd->gateway, conf, err) < 0 ||
        thread_start(&etcd->thread, run, etcd, err) < 0) {
        etcd->is_stopped = true;
        etcd_destroy(&etcd->authority);
        return error_code(err);
    }
    *out = &etcd->authority;
    return 0;
}

void etcd_destroy(struct authority *authority)
{
    struct etcd *etcd = etcd_of(authority);
    stop(authority);
    gateway_destroy(&etcd->gateway);
    pthread_mutex_destroy(&etcd->lock);
    free(etcd);
}
