#include "rdma-stat/nic.h"

#include <dirent.h>
#include <string.h>

#include "base/path.h"
#include "host/kernel.h"

/* The first that a NIC has stands for the figure. */
static const struct {
    const char *figure;
    const char *counter;
    uint64_t unit;
} sources[] = {
    { "bytes_in", "port_rcv_data", 4 },      { "bytes_out", "port_xmit_data", 4 },
    { "packets_in", "port_rcv_packets", 1 }, { "packets_out", "port_xmit_packets", 1 },
    { "bytes_in", "rx_bytes", 1 },           { "bytes_out", "tx_bytes", 1 },
    { "packets_in", "rx_packets", 1 },       { "packets_out", "tx_packets", 1 },
    { "packets_in", "rcvd_pkts", 1 },        { "packets_out", "sent_pkts", 1 },
};

/* Drivers name their counters as they please, so trouble is told by these words. */
static bool counts_trouble(const char *name)
{
    static const char *const words[] = { "_err",   "Err",     "drop",    "discard",   "Discard",
                                         "downed", "out_of_", "timeout", "duplicate", "exceeded" };
    /* A queue pair that is closed flushes its work, which some drivers count as errors. */
    if (strcasestr(name, "cqe") != NULL || strcasestr(name, "flush") != NULL)
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strstr(name, words[i]) != NULL)
            return true;
    return false;
}

static void add_counter(json_t *counters, const char *folder, const char *name)
{
    uint64_t value = 0;
    /* "lifespan" is a setting: how long the driver caches the rest. */
    if (name[0] != '.' && strcmp(name, "lifespan") != 0 &&
        kernel_read_number(&value, folder, name) && value <= INT64_MAX / 4)
        json_object_set_new(counters, name, json_count(value));
}

static void add_folder(json_t *counters, const char *folder)
{
    DIR *entries = opendir(folder);
    if (entries == NULL)
        return;
    for (const struct dirent *entry = NULL; (entry = readdir(entries)) != NULL;)
        add_counter(counters, folder, entry->d_name);
    closedir(entries);
}

static json_t *summarize(json_t *counters)
{
    if (json_object_size(counters) == 0) {
        json_decref(counters);
        return NULL;
    }
    json_t *nic = json_object();
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (json_find(counters, sources[i].counter) != NULL &&
            json_find(nic, sources[i].figure) == NULL)
            json_object_set_new(
                nic, sources[i].figure,
                json_count(json_find_count(counters, sources[i].counter) * sources[i].unit));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(counters, name, value)
        if (counts_trouble(name))
            json_object_set_new(
                nic, "errors",
                json_count(json_find_count(nic, "errors") + (uint64_t)json_integer_value(value)));
    json_object_set_new(nic, "counters", counters);
    return nic;
}

json_t *nic_read_port(const char *classes, const char *device, uint64_t port)
{
    static const char *const kinds[] = { "counters", "hw_counters" };
    char folder[PATH_MAX];
    json_t *counters = json_object();
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        add_folder(counters,
                   text_format(folder, sizeof(folder), "%s/infiniband/%s/ports/%" PRIu64 "/%s",
                               classes, device, port, kinds[i]));
    return summarize(counters);
}

/* The other files there are parts of rx_errors and tx_errors. */
json_t *nic_read_interface(const char *classes, const char *interface)
{
    static const char *const names[] = { "rx_bytes",  "tx_bytes",  "rx_packets", "tx_packets",
                                         "rx_errors", "tx_errors", "rx_dropped", "tx_dropped" };
    char folder[PATH_MAX];
    json_t *counters = json_object();
    text_format(folder, sizeof(folder), "%s/net/%s/statistics", classes, interface);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        add_counter(counters, folder, names[i]);
    return summarize(counters);
}
