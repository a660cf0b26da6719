#include "weir/agent/host.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/name.h"
#include "base/units.h"
#include "conf/cluster.h"
#include "conf/workload.h"
#include "daemon/allocate.h"
#include "host/identity.h"
#include "host/runtime.h"
#include "reactor/files.h"
#include "weir/agent/cluster.h"
#include "weir/agent/query.h"
#include "weir/agent/rank.h"
#include "weir/common/quota.h"

#define STOP_TIMEOUT_NS (5 * SECOND)
#define ABORT_TIMEOUT_NS (500 * MILLISECOND)
#define WAIT_MAX_NS SECOND

static int configure(const struct agent_host *host, const json_t *daemon, enum role *role,
                     struct conf *conf, struct error *err)
{
    conf_init(conf);
    for (*role = 0; strcmp(role_defs[*role].name, json_find_text(daemon, "role")) != 0;)
        if (++*role == ROLE_COUNT)
            return error_set(err, -EINVAL, "an agent starts Weir's daemons, and nothing else");
    JSON_EACH(setting, json_find(daemon, "settings"))
        if (conf_set(conf, json_find_text(setting, "key"), json_find_text(setting, "value"),
                     json_find_text(setting, "origin"), err) < 0)
            return error_code(err);
    if (allowed_paths_check_role(&host->policy->allowed, conf, *role, err) < 0 ||
        (host->scratch_key[0] != '\0' &&
         conf_set(conf, "pipeline.key_file", host->scratch_key, "weir run", err) < 0) ||
        (*role == ROLE_BROKER && conf_has_etcd(conf) && cluster_configure(host, conf, err) < 0))
        return error_code(err);
    return conf_finish(conf, err);
}

int agent_host_each_daemon(struct agent_host *host, const json_t *request, daemon_spec_fn *act,
                           void *context, struct error *err)
{
    JSON_EACH(daemon, json_find(request, "daemons")) {
        struct daemon_spec spec = { .number = json_find_count(daemon, "number"),
                                    .context = context };
        int status = configure(host, daemon, &spec.role, &spec.conf, err) < 0
                         ? error_code(err)
                         : act(host, &spec, err);
        conf_destroy(&spec.conf);
        if (status < 0)
            return status;
    }
    return 0;
}

static json_t *begin(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *key = json_find_text(request, "key");
    char runtime[PATH_MAX];
    host->clock_offset_ns = json_find_count(request, "clock_offset_ns");
    if (key[0] == '\0')
        return json_object();
    if (runtime_dir_prepare(runtime, err) < 0 ||
        path_format(host->scratch_key, err, "%s/run-%d.key", runtime, getpid()) < 0)
        return NULL;
    unlink(host->scratch_key);
    return key_write(host->scratch_key, key, err) < 0 ? NULL : json_object();
}

static json_t *make_folder(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *path = json_find_text(request, "path");
    if (allowed_paths_check(&host->policy->allowed, path, err) < 0)
        return NULL;
    if (mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST)
        return json_object();
    error_format_system(err, -errno, "cannot make the folder %s", path);
    return NULL;
}

/* Makes each of the folders, and adds up their free space, once for each file system. */
static int prepare_parents(const struct agent_host *host, const char *list, uint64_t *free_bytes,
                           struct error *err)
{
    dev_t devices[LOG_DIRS_MAX];
    unsigned count = 0;
    if (conf_check("broker.log_dir", list, err) < 0)
        return error_code(err);
    for (char parent[PATH_MAX]; path_list_next(&list, parent);) {
        struct direct_io direct;
        struct stat status = { 0 };
        if (allowed_paths_check(&host->policy->allowed, parent, err) < 0 ||
            files_probe(parent, true, &direct, err) < 0)
            return error_code(err);
        uint64_t bytes = files_space(parent).free_bytes;
        stat(parent, &status);
        for (unsigned i = 0; i < count; i++)
            bytes = devices[i] == status.st_dev ? 0 : bytes;
        devices[count++] = status.st_dev;
        *free_bytes += min_u64(bytes, SPACE_UNKNOWN - *free_bytes);
    }
    return 0;
}

static int check_space(const char *parents, uint64_t free_bytes, const json_t *sizes,
                       struct error *err)
{
    uint64_t need_bytes = 0;
    JSON_EACH(size, sizes)
        need_bytes = min_u64(need_bytes + (uint64_t)json_integer_value(size), INT64_MAX);
    if (free_bytes >= need_bytes)
        return 0;
    return error_set(err, -ENOSPC,
                     "the log needs %s, but %s has %s free; send less, or choose another "
                     "broker.log_dir",
                     format_size(need_bytes).text, parents, format_size(free_bytes).text);
}

static json_t *scratch_folders_of(struct agent_host *host)
{
    if (host->scratch_folders == NULL)
        host->scratch_folders = json_array();
    return host->scratch_folders;
}

static int make_in(const char *parent, char path[PATH_MAX], json_t *made, struct error *err)
{
    if (path_format(path, err, "%s/run-XXXXXX", parent) < 0 || mkdtemp(path) == NULL)
        return error_system(err, -errno, "cannot make a folder in %s", parent);
    json_array_append_new(made, json_string(path));
    return 0;
}

int agent_host_make_scratch(struct agent_host *host, const char *parents, char path[PATH_MAX],
                            struct error *err)
{
    char first[PATH_MAX];
    uint64_t free_bytes = 0;
    if (prepare_parents(host, parents, &free_bytes, err) < 0)
        return error_prefix(err, "broker.log_dir");
    path_list_next(&parents, first);
    return make_in(first, path, scratch_folders_of(host), err);
}

/* Makes a new folder in each parent. Adds each to `made`, and the list of them to `lists`. */
static int make_log(const char *parents, json_t *made, json_t *lists, struct error *err)
{
    char list[4 * PATH_MAX] = "";
    for (char parent[PATH_MAX]; path_list_next(&parents, parent);) {
        char path[PATH_MAX];
        if (make_in(parent, path, made, err) < 0)
            return error_code(err);
        path_list_add(list, sizeof(list), path);
    }
    if (strlen(list) == sizeof(list) - 1)
        return error_set(err, -ENAMETOOLONG, "the folders' paths are too long; use shorter ones");
    json_array_append_new(lists, json_string(list));
    return 0;
}

static json_t *make_logs(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *parents = json_find_text(request, "parent");
    const json_t *sizes = json_find(request, "bytes");
    uint64_t free_bytes = 0;
    if (prepare_parents(host, parents, &free_bytes, err) < 0 ||
        check_space(parents, free_bytes, sizes, err) < 0)
        return NULL;
    json_t *made = json_array();
    json_t *lists = json_array();
    int status = 0;
    for (size_t i = 0; i < json_array_size(sizes) && status == 0; i++)
        status = make_log(parents, made, lists, err);
    if (status < 0 || !json_is_true(json_find(request, "keep")))
        json_array_extend(scratch_folders_of(host), made);
    json_decref(made);
    if (status < 0) {
        json_decref(lists);
        return NULL;
    }
    char first[PATH_MAX];
    path_list_next(&parents, first);
    return json_pack("{so so?}", "log_dirs", lists, "file_system", identity_of_file_system(first));
}

static int start_one(struct agent_host *host, struct daemon_spec *spec, struct error *err)
{
    host->children = reallocate(host->children, host->child_count + 1, sizeof(*host->children));
    struct child *child = &host->children[host->child_count];
    *child =
        (struct child){ .role = spec->role,
                        .number = spec->number,
                        .clock_offset_ns = host->clock_offset_ns,
                        .is_in_cluster = spec->role == ROLE_BROKER && conf_has_etcd(&spec->conf) };
    if (child_start(child, &spec->conf, err) < 0)
        return error_code(err);
    host->child_count++;
    return 0;
}

static json_t *start(struct agent_host *host, const json_t *request, struct error *err)
{
    return agent_host_each_daemon(host, request, start_one, NULL, err) == 0 ? json_object() : NULL;
}

static int start_load(struct agent_host *host, struct daemon_spec *spec, struct error *err)
{
    const json_t *request = spec->context;
    const struct load_setup setup = { &spec->conf, json_find_text(request, "prefix"),
                                      json_find_count(request, "warmup_ns"), host->clock_offset_ns,
                                      json_is_true(json_find(request, "keep")) };
    struct mix_target target;
    if (host->load != NULL || !conf_has_mix(&spec->conf))
        return error_set(err, -EINVAL, "an agent runs one mix at a time");
    if (name_check(setup.prefix, err) < 0 || workload_read_target(&spec->conf, &target, err) < 0)
        return error_code(err);
    if (target.kind != TARGET_BROKER &&
        allowed_paths_check(&host->policy->allowed, target.folder, err) < 0)
        return conf_blame(&spec->conf, "workload.target", err);
    host->load = load_create(&setup, err);
    return host->load != NULL ? 0 : error_code(err);
}

static json_t *start_mix(struct agent_host *host, const json_t *request, struct error *err)
{
    return agent_host_each_daemon(host, request, start_load, (void *)request, err) == 0
               ? json_object()
               : NULL;
}

static json_t *go(struct agent_host *host, const json_t *request, struct error *err)
{
    const struct timespec at = clock_timespec(min_u64(
        json_find_count(request, "at_ns") - host->clock_offset_ns, clock_now_ns() + WAIT_MAX_NS));
    json_decref(host->quotas);
    host->quotas = quotas_read("");
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL);
    for (size_t i = 0; i < host->child_count; i++)
        child_release(&host->children[i]);
    if (host->load != NULL)
        load_release(host->load);
    return json_object();
}

/* The daemons are in the agent's cgroup. */
static json_t *quotas_since_start(const struct agent_host *host)
{
    json_t *now = quotas_read("");
    json_t *since = quotas_between(host->quotas, now);
    json_decref(now);
    return since;
}

static json_t *poll_children(struct agent_host *host, const json_t *request, struct error *err)
{
    if (own_etcd_check(&host->etcd, err) < 0)
        return NULL;
    json_t *daemons = json_array();
    bool is_full = json_is_true(json_find(request, "full"));
    child_await_any(min_u64(json_find_count(request, "wait_ms") * MILLISECOND, WAIT_MAX_NS));
    for (size_t i = 0; i < host->child_count; i++)
        json_array_append_new(daemons, child_to_json(&host->children[i], is_full));
    return json_pack("{so so so* so*}", "now_ns",
                     json_count(clock_now_ns() + host->clock_offset_ns), "daemons", daemons,
                     "quotas", is_full ? quotas_since_start(host) : NULL, "load",
                     host->load != NULL ? load_to_json(host->load) : NULL);
}

static json_t *stop(struct agent_host *host, const json_t *request, struct error *err)
{
    children_stop(host->children, host->child_count, STOP_TIMEOUT_NS);
    return json_object();
}

static json_t *reset(struct agent_host *host, const json_t *request, struct error *err)
{
    agent_host_clean_up(host);
    return json_object();
}

json_t *agent_host_answer(struct agent_host *host, const json_t *request)
{
    static const struct {
        const char *name;
        json_t *(*handle)(struct agent_host *host, const json_t *request, struct error *err);
    } operations[] = {
        { "hello", query_hello },
        { "clock", query_clock },
        { "begin", begin },
        { "look", query_look },
        { "make_folder", make_folder },
        { "check", query_check },
        { "start_etcd", cluster_start_etcd },
        { "trust_etcd", cluster_trust_etcd },
        { "claim", cluster_claim },
        { "count_brokers", cluster_count_brokers },
        { "examine", query_examine },
        { "make_logs", make_logs },
        { "start", start },
        { "start_mix", start_mix },
        { "go", go },
        { "poll", poll_children },
        { "stop", stop },
        { "reset", reset },
        { "listen", rank_listen },
        { "connect", rank_connect },
        { "selftest", rank_selftest },
        { "test_provider", rank_test_provider },
        { "probe", rank_probe },
        { "part", rank_leave },
    };
    struct error err = { -EINVAL, "the agent does not know that request" };
    json_t *reply = NULL;
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (strcmp(operations[i].name, json_find_text(request, "op")) == 0)
            reply = operations[i].handle(host, request, &err);
    return reply != NULL ? reply : json_pack("{so}", "error", json_readable(err.text));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

void agent_host_clean_up(struct agent_host *host)
{
    load_destroy(host->load);
    children_stop(host->children, host->child_count, ABORT_TIMEOUT_NS);
    for (size_t i = 0; i < host->child_count; i++)
        child_clean_up(&host->children[i]);
    free(host->children);
    cluster_clean_up(host);
    if (host->comm != NULL)
        comm_destroy(host->comm);
    if (host->scratch_key[0] != '\0')
        unlink(host->scratch_key);
    JSON_EACH(folder, host->scratch_folders)
        if (nftw(json_string_value(folder), remove_entry, 8, FTW_DEPTH | FTW_PHYS) < 0)
            diag_warning("cannot remove %s: %s", json_string_value(folder), strerror(errno));
    json_decref(host->scratch_folders);
    json_decref(host->quotas);
    *host = (struct agent_host){ .policy = host->policy, .control_fd = host->control_fd };
}
