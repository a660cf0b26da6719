#include "weir/agent/host.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"
#include "host/devices.h"
#include "host/identity.h"
#include "host/runtime.h"
#include "payload/input.h"
#include "payload/output.h"
#include "reactor/files.h"

void agent_host_init(struct agent_host *host)
{
    *host = (struct agent_host){
        .children = { { .program = "srcd" }, { .program = "sinkd" }, { .program = "brokerd" } },
    };
}

static const char *text_of(const json_t *request, const char *key)
{
    const char *text = json_string_value(json_object_get(request, key));
    return text != NULL ? text : "";
}

/* Gives -1 for an input whose size nobody knows. */
static int check_paths(const struct conf *conf, json_int_t *input_bytes, struct error *err)
{
    struct stat input = { 0 };
    if (input_check(conf, err) < 0 || output_check(conf, err) < 0)
        return error_code(err);
    stat(input_path(conf), &input);
    if (input_path(conf)[0] == '\0')
        *input_bytes = (json_int_t)conf->pipeline.total_data_bytes;
    else
        *input_bytes = S_ISREG(input.st_mode) ? input.st_size : -1;
    if (!S_ISSOCK(input.st_mode) && path_is_same_file(input_path(conf), output_path(conf)))
        return error_set(err, -EINVAL,
                         "receiver.output is the same file as sender.input; give another");
    return 0;
}

static json_t *survey(struct agent_host *host, const json_t *request, struct error *err)
{
    const json_t *settings = json_object_get(request, "settings");
    struct address_list rdma;
    struct conf conf;
    json_int_t input_bytes = 0;
    int status = 0;
    conf_init(&conf);
    for (size_t i = 0; status == 0 && i < json_array_size(settings); i++) {
        const json_t *setting = json_array_get(settings, i);
        status = conf_set(&conf, text_of(setting, "key"), text_of(setting, "value"),
                          text_of(setting, "origin"), err);
    }
    if (status == 0)
        status = check_paths(&conf, &input_bytes, err);
    conf_destroy(&conf);
    if (status < 0)
        return NULL;
    host_rdma_addresses(&rdma);
    return json_pack("{so sI ss?}", "host", identity_of_host(), "input_bytes", input_bytes,
                     "rdma_host", rdma.count > 0 ? rdma.items[0].host : NULL);
}

static int check_space(const char *folder, uint64_t need_bytes, struct error *err)
{
    struct statvfs space;
    if (statvfs(folder, &space) < 0)
        return error_system(err, -errno, "cannot tell the free space in %s", folder);
    uint64_t free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    if (free_bytes >= need_bytes)
        return 0;
    return error_set(err, -ENOSPC,
                     "the log needs %s, but %s has %s free; send less, or choose another "
                     "broker.log_dir",
                     format_size(need_bytes).text, folder, format_size(free_bytes).text);
}

static json_t *make_log(struct agent_host *host, const json_t *request, struct error *err)
{
    const char *parent = text_of(request, "parent");
    char path[PATH_MAX];
    bool direct = false;
    if (files_probe(parent, true, &direct, err) < 0 ||
        check_space(parent, (uint64_t)json_integer_value(json_object_get(request, "bytes")), err) <
            0 ||
        path_format(path, err, "%s/run-XXXXXX", parent) < 0)
        return NULL;
    if (mkdtemp(path) == NULL) {
        error_format_system(err, -errno, "cannot make a folder in %s", parent);
        return NULL;
    }
    if (!json_is_true(json_object_get(request, "keep")))
        memcpy(host->scratch_log, path, sizeof(path));
    return json_pack("{ss so?}", "log_dir", path, "file_system", identity_of_file_system(path));
}

static json_t *make_key(struct agent_host *host, const json_t *request, struct error *err)
{
    char runtime[PATH_MAX];
    if (runtime_dir_prepare(runtime, err) < 0 ||
        path_format(host->scratch_key, err, "%s/run-%d.key", runtime, getpid()) < 0)
        return NULL;
    unlink(host->scratch_key);
    return key_generate(host->scratch_key, err) < 0 ? NULL
                                                    : json_pack("{ss}", "path", host->scratch_key);
}

static json_t *start(struct agent_host *host, const json_t *request, struct error *err)
{
    for (struct child *child = host->children; child < host->children + COUNT_OF(host->children);
         child++)
        if (child->pid == 0 && strcmp(child->program, text_of(request, "program")) == 0)
            return child_start(child, json_object_get(request, "settings"), err) < 0
                       ? NULL
                       : json_object();
    error_format(err, -EINVAL, "an agent starts each of Weir's daemons once, and nothing else");
    return NULL;
}

static json_t *poll_children(struct agent_host *host, const json_t *request, struct error *err)
{
    json_t *reply = json_object();
    child_await_any((uint64_t)json_integer_value(json_object_get(request, "wait_ms")) *
                    MILLISECOND);
    for (struct child *child = host->children; child < host->children + COUNT_OF(host->children);
         child++)
        if (child->pid != 0)
            json_object_set_new(reply, child->program,
                                child_to_json(child, json_is_true(json_find(request, "full"))));
    json_object_set_new(reply, "now_ns", json_count(clock_now_ns()));
    return reply;
}

static void stop_children(struct agent_host *host)
{
    for (size_t i = 0; i < COUNT_OF(host->children); i++)
        child_stop(&host->children[i]);
}

static json_t *stop(struct agent_host *host, const json_t *request, struct error *err)
{
    stop_children(host);
    return json_object();
}

json_t *agent_host_answer(struct agent_host *host, const json_t *request)
{
    static const struct {
        const char *name;
        json_t *(*handle)(struct agent_host *host, const json_t *request, struct error *err);
    } operations[] = {
        { "survey", survey }, { "make_log", make_log },  { "make_key", make_key },
        { "start", start },   { "poll", poll_children }, { "stop", stop },
    };
    struct error err = { -EINVAL, "the agent does not know that request" };
    json_t *reply = NULL;
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (strcmp(operations[i].name, text_of(request, "op")) == 0)
            reply = operations[i].handle(host, request, &err);
    return reply != NULL ? reply : json_pack("{so}", "error", json_readable(err.text));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

void agent_host_clean_up(struct agent_host *host)
{
    stop_children(host);
    for (size_t i = 0; i < COUNT_OF(host->children); i++)
        child_clean_up(&host->children[i]);
    if (host->scratch_key[0] != '\0')
        unlink(host->scratch_key);
    if (host->scratch_log[0] != '\0' &&
        nftw(host->scratch_log, remove_entry, 8, FTW_DEPTH | FTW_PHYS) < 0)
        diag_warning("cannot remove %s: %s", host->scratch_log, strerror(errno));
}
