#include "weir/compare/facts.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "conf/options.h"
#include "daemon/allocate.h"
#include "weir/common/provenance.h"

#define VALUES_SHOWN 8
#define LOG_FOLDER "/run-XXXXXX"

/* Takes over the text. */
static void add(json_t *facts, const char *name, json_t *text)
{
    if (json_object_get(facts, name) == NULL)
        json_object_set_new(facts, name, json_object());
    json_object_set_new(json_object_get(facts, name), json_find_text(text, ""), json_true());
    json_decref(text);
}

static void add_value(json_t *facts, const char *name, const json_t *value)
{
    if (json_is_string(value))
        add(facts, name,
            json_string(json_string_length(value) > 0 ? json_string_value(value) : "none"));
    else if (json_is_number(value))
        add(facts, name, json_sprintf("%.15g", json_number_value(value)));
    else if (json_is_boolean(value))
        add(facts, name, json_string(json_is_true(value) ? "true" : "false"));
    else if (json_is_null(value))
        add(facts, name, json_string("none"));
}

static json_t *without_ports(const char *addresses)
{
    char *hosts = allocate(strlen(addresses) + 1, 1);
    size_t length = 0;
    for (const char *at = addresses; *at != '\0';) {
        const char *end = at + 1 + strspn(at + 1, "0123456789");
        if (*at == ':' && (*end == ',' || *end == '\0'))
            at = end;
        else
            hosts[length++] = *at++;
    }
    json_t *text = json_string(hosts);
    free(hosts);
    return text;
}

static json_t *without_own_folders(const char *log_dir)
{
    char list[4 * PATH_MAX] = "";
    for (char path[PATH_MAX]; path_list_next(&log_dir, path);) {
        char *last = strrchr(path, '/');
        if (last != NULL && strlen(last) == strlen(LOG_FOLDER) &&
            strncmp(last, LOG_FOLDER, strcspn(LOG_FOLDER, "X")) == 0)
            *last = '\0';
        path_list_add(list, sizeof(list), path);
    }
    return json_readable(list);
}

static void add_setting(json_t *facts, const struct option_def *option, const json_t *value)
{
    double number = json_number_value(value);
    if (value == NULL)
        return;
    if (strcmp(option->name, "broker.address") == 0)
        add(facts, option->name, without_ports(json_find_text(value, "")));
    else if (strcmp(option->name, "broker.log_dir") == 0)
        add(facts, option->name, without_own_folders(json_find_text(value, "")));
    else if ((option->type == OPTION_SIZE || option->type == OPTION_RATE) && number > 0 &&
             number <= (double)INT64_MAX)
        add(facts, option->name, json_string(option_format_number(option, (uint64_t)number).text));
    else
        add_value(facts, option->name, value);
}

/* One value stands for all hosts, and lists what they differ in. */
static void add_of_hosts(json_t *facts, const json_t *hosts, const char *name, const char *key)
{
    json_t *own = json_object();
    JSON_EACH(host, hosts)
        if (strcmp(key, "build") == 0)
            add(own, name, build_describe(json_find_text(host, "weir"), json_find(host, key)));
        else
            add_value(own, name, json_find(host, key));
    if (json_object_size(own) > 0)
        add(facts, name, fact_describe(json_object_get(own, name)));
    json_decref(own);
}

void facts_add(json_t *facts, const json_t *result)
{
    static const char *const of_hosts[][2] = {
        { "build", "build" }, { "host", "name" },     { "CPU", "cpu" },
        { "CPUs", "cpus" },   { "kernel", "kernel" }, { "libc", "libc" },
    };
    static const char *const of_result[][2] = {
        { "transport", "transport" },
        { "device", "device" },
        { "I/O engine", "broker.io_engine" },
        { "file system", "broker.file_system" },
        { "direct I/O", "broker.direct_io" },
        { "senders", "sender.daemons" },
        { "brokers", "broker.daemons" },
        { "receivers", "receiver.daemons" },
        { "replicas in sync", "cluster.in_sync" },
    };
    static const char *const times[][2] = { { "--duration", "duration_ns" },
                                            { "--warmup", "warmup_ns" } };
    const json_t *quota = json_find(result, "cpu_quota");
    for (size_t i = 0; i < COUNT_OF(of_hosts); i++)
        add_of_hosts(facts, json_find(result, "hosts"), of_hosts[i][0], of_hosts[i][1]);
    add_value(facts, "CPU quota", json_is_object(quota) ? json_find(quota, "cpus") : quota);
    for (size_t i = 0; i < COUNT_OF(of_result); i++)
        add_value(facts, of_result[i][0], json_find(result, of_result[i][1]));
    for (size_t i = 0; i < COUNT_OF(times); i++)
        if (json_find(result, times[i][1]) != NULL)
            add(facts, times[i][0],
                json_string(format_exact_duration(json_find_count(result, times[i][1])).text));
    for (const struct option_def *option = options; option < options + option_count; option++)
        add_setting(facts, option, json_find(json_find(result, "config"), option->name));
}

json_t *fact_describe(const json_t *values)
{
    json_t *text = json_string("");
    const char *value = NULL;
    const json_t *unused = NULL;
    size_t count = 0;
    json_object_foreach((json_t *)values, value, unused) {
        if (count > VALUES_SHOWN)
            break;
        json_t *longer = json_sprintf("%s%s%s", json_string_value(text), count > 0 ? ", " : "",
                                      count < VALUES_SHOWN ? value : "and others");
        json_decref(text);
        text = longer;
        count++;
    }
    return text;
}
