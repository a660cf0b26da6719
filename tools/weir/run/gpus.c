#include "weir/run/gpus.h"

#include <stdlib.h>
#include <string.h>

static void deal(struct run *run, enum role role, const char *key)
{
    const struct layout *layout = &run->record.layout;
    const char *list = conf_text(run->conf, key);
    for (size_t host = 0; list[0] != '\0' && host < run->hosts->count; host++) {
        const char *next = list;
        for (size_t i = 0; i < layout->count; i++) {
            char number[16];
            char *end = NULL;
            if (layout->instances[i].role != role || layout->instances[i].host != host)
                continue;
            text_format(number, sizeof(number), "%ld", strtol(next, &end, 10));
            run_choose_own(run, i, key, number);
            next = *end == ',' ? end + 1 : list;
        }
    }
}

void gpus_assign(struct run *run)
{
    deal(run, ROLE_SENDER, "sender.gpu");
    deal(run, ROLE_RECEIVER, "receiver.gpu");
}

static bool has_all_of(const json_t *entry, json_t *names)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(names, key, value)
        if (!json_equal(json_object_get(entry, key), value))
            return false;
    return true;
}

/* Adds to the entry that has these names, or else makes an entry of them. It takes `names`. */
static json_t *add_bytes(json_t *list, json_t *names, uint64_t bytes)
{
    json_t *found = NULL;
    JSON_EACH(entry, list)
        if (has_all_of(entry, names))
            found = entry;
    if (found == NULL)
        json_array_append(list, found = names);
    json_decref(names);
    json_object_set_new(found, "bytes", json_count(json_find_count(found, "bytes") + bytes));
    return found;
}

static void add_daemon(json_t *gpus, const struct record *record, size_t index, const char *number)
{
    const struct instance *instance = &record->layout.instances[index];
    bool sends = instance->role == ROLE_SENDER;
    json_t *gpu = add_bytes(
        gpus,
        json_pack("{ss ss sI ss?}", "host", record->hosts->items[instance->host].name, "role",
                  role_defs[instance->role].name, "gpu", (json_int_t)strtol(number, NULL, 10),
                  "pci_address", record_fact(record, index, FACT_gpu_pci_address)),
        record_counter(record, index, sends ? COUNTER_bytes_sent : COUNTER_bytes_delivered));
    if (json_find(gpu, "rails") == NULL)
        json_object_set_new(gpu, "rails", json_array());
    JSON_EACH(rail, json_find(record_daemon(record, index), "stats.rails"))
        add_bytes(json_find(gpu, "rails"),
                  json_pack("{ss sO*}", "address", json_find_text(rail, "address"), "device",
                            json_find(rail, "device")),
                  json_find_count(rail, sends ? "bytes_out" : "bytes_in"));
}

json_t *gpus_to_json(const struct record *record)
{
    json_t *gpus = json_array();
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        for (size_t i = 0; i < record->layout.count; i++) {
            const char *number = record_fact(record, i, FACT_gpu);
            if (record->layout.instances[i].role == role && number != NULL)
                add_daemon(gpus, record, i, number);
        }
    }
    return gpus;
}

json_t *gpus_of_host(const json_t *gpus, const char *host)
{
    json_t *own = json_array();
    JSON_EACH(gpu, gpus)
        if (strcmp(json_find_text(gpu, "host"), host) == 0)
            json_array_append(own, gpu);
    return own;
}
