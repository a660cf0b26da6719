#include "weir/agent/query.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "host/devices.h"
#include "host/identity.h"
#include "payload/input.h"
#include "payload/output.h"
#include "transport/ofi_loader.h"
#include "weir/common/provenance.h"
#include "weir/doctor/checks.h"

static json_t *hosts_of(const struct address_list *list)
{
    json_t *hosts = json_array();
    for (unsigned i = 0; i < list->count; i++)
        json_array_append_new(hosts, json_string(list->items[i].host));
    return hosts;
}

/* This process serves one coordinator, and has not loaded libfabric yet. */
static void take_job_keys(const json_t *keys)
{
    for (const char *const *name = ofi_job_key_variables; *name != NULL; name++)
        if (json_find(keys, *name) != NULL)
            setenv(*name, json_find_text(keys, *name), true);
}

json_t *query_hello(struct agent_host *host, const json_t *request, struct error *err)
{
    struct address_list rdma;
    struct address_list named;
    if (interface_addresses(&named, json_find_text(request, "interfaces"), err) < 0) {
        error_format_prefix(err, "--interface");
        return NULL;
    }
    take_job_keys(json_find(request, "job_keys"));
    host_rdma_addresses(&rdma);
    json_t *identity = identity_of_host();
    json_object_set_new(identity, "build", provenance_build());
    return json_pack("{si so so so so}", "protocol", CONTROL_PROTOCOL, "rank",
                     json_count(host->policy->rank), "host", identity, "rdma_hosts",
                     hosts_of(&rdma), "interface_hosts", hosts_of(&named));
}

json_t *query_clock(struct agent_host *host, const json_t *request, struct error *err)
{
    uint64_t now_ns = clock_now_ns();
    return json_pack("{so so}", "monotonic_ns", json_count(now_ns), "unix_ns",
                     json_count(now_ns + clock_unix_offset_ns()));
}

json_t *query_look(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *path = json_find_text(request, "path");
    struct stat status;
    /* The check of the daemons refuses a path that is not allowed, and names its key. */
    bool exists =
        allowed_paths_check(&host->policy->allowed, path, err) == 0 && stat(path, &status) == 0;
    return json_pack("{ss}", "kind",
                     !exists                   ? "missing"
                     : S_ISDIR(status.st_mode) ? "folder"
                     : S_ISREG(status.st_mode) ? "file"
                     : S_ISCHR(status.st_mode) ? "device"
                                               : "pipe");
}

static json_int_t input_bytes(const struct conf *conf)
{
    const struct share share = conf_share(&conf->sender);
    struct stat input = { 0 };
    stat(input_path(conf), &input);
    if (conf_generates(&conf->sender))
        return (json_int_t)conf->pipeline.total_data_bytes;
    return S_ISREG(input.st_mode) ? input.st_size / (share.count > 0 ? share.count : 1) : -1;
}

static int check_apart(const struct conf *conf, const char *key, const char *path,
                       struct error *err)
{
    char input[PATH_MAX];
    char other[PATH_MAX];
    struct stat status;
    if (stat(input_path(conf), &status) < 0 || S_ISSOCK(status.st_mode) || path[0] == '\0')
        return 0;
    if (path_is_same_file(input_path(conf), path))
        return error_set(err, -EINVAL, "%s is the same file as sender.input; give another", key);
    if (S_ISDIR(status.st_mode) && conf->sender.manifest[0] == '\0' &&
        path_resolve(input, input_path(conf)) && path_resolve(other, path) &&
        path_is_under(other, input))
        return error_set(err, -EINVAL,
                         "%s lies in sender.input, and would be sent too; give another", key);
    return 0;
}

static int check_logs_apart(const struct conf *conf, struct error *err)
{
    const char *list = conf->broker.log_dir;
    for (char path[PATH_MAX]; path_list_next(&list, path);)
        if (check_apart(conf, "broker.log_dir", path, err) < 0)
            return error_code(err);
    return 0;
}

static int check_paths(const struct agent_host *host, const struct conf *conf, enum role role,
                       struct error *err)
{
    if (role == ROLE_SENDER)
        return input_check(conf, err);
    /* Another host's input is also this one's where they share a file system. */
    bool sees_input = allowed_paths_check(&host->policy->allowed, input_path(conf), err) == 0;
    if (role == ROLE_BROKER)
        return sees_input && conf_persists(&conf->broker) ? check_logs_apart(conf, err) : 0;
    if (output_check(conf, err) < 0)
        return error_code(err);
    return sees_input ? check_apart(conf, "receiver.output", output_path(conf), err) : 0;
}

static int check(struct agent_host *host, struct daemon_spec *spec, struct error *err)
{
    if (check_paths(host, &spec->conf, spec->role, err) < 0)
        return error_code(err);
    json_array_append_new(spec->context,
                          json_integer(spec->role == ROLE_SENDER ? input_bytes(&spec->conf) : 0));
    return 0;
}

json_t *query_check(struct agent_host *host, const json_t *request, struct error *err)
{
    json_t *sizes = json_array();
    if (agent_host_each_daemon(host, request, check, sizes, err) == 0)
        return json_pack("{so}", "input_bytes", sizes);
    json_decref(sizes);
    return NULL;
}

static int examine(struct agent_host *host, struct daemon_spec *spec, struct error *err)
{
    json_t *report = checks_run(&spec->conf, ROLE_BIT(spec->role));
    int status = 0;
    JSON_EACH(finding, json_find(report, "findings"))
        if (status == 0 &&
            strcmp(json_find_text(finding, "status"), finding_status_names[FINDING_FAILED]) == 0)
            status = error_set(err, -EINVAL, "the pre-flight failed on %s: %s; %s",
                               json_find_text(finding, "check"), json_find_text(finding, "text"),
                               json_find_text(finding, "fix"));
    json_decref(report);
    return status;
}

json_t *query_examine(struct agent_host *host, const json_t *request, struct error *err)
{
    return agent_host_each_daemon(host, request, examine, NULL, err) == 0 ? json_object() : NULL;
}
