#include "weir/agent/copies.h"

#include "stats/json.h"

/* Gives 0 unless a batch was committed here. An entry whose stream was dropped is all zeros. */
static uint64_t least_in_sync(const struct counters *counters)
{
    uint64_t least = counter_get(counters, COUNTER_least_in_sync);
    return least != COUNTER_ABSENT ? least : 0;
}

/* The gauge is 0 again once the stream is idle. */
static bool has_led(const struct counters *counters)
{
    return least_in_sync(counters) > 0 || counter_get(counters, COUNTER_in_sync_replicas) > 0;
}

/* These are costs and faults of the broker, whichever stream they come from. */
static bool is_of_all_copies(enum counter counter)
{
    return counter == COUNTER_checksum_errors || counter == COUNTER_pool_peak_bytes ||
           counter == COUNTER_takeovers || counter_defs[counter].kind == COUNTER_LEVEL;
}

static json_t *led_total(const struct stats_file *file, enum counter counter)
{
    uint64_t total = 0;
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        if (has_led(&file->streams[i].counters))
            total =
                counter_combine(counter, total, counter_get(&file->streams[i].counters, counter));
    return json_count(total);
}

static json_t *led_histogram(const struct stats_file *file, enum histogram_id id)
{
    struct histogram total = { 0 };
    for (uint64_t i = 0; i < stats_stream_count(file); i++)
        if (has_led(&file->streams[i].counters))
            histogram_merge(&total, &file->streams[i].counters.histograms[id]);
    return histogram_to_full_json(&total);
}

void copies_leave_out_followed(json_t *stats, const struct stats_file *file)
{
    json_t *counters = json_find(stats, "counters");
    json_t *histograms = json_find(stats, "histograms");
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (!is_of_all_copies(i) && json_object_get(counters, counter_defs[i].name) != NULL)
            json_object_set_new(counters, counter_defs[i].name, led_total(file, i));
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++)
        if (json_object_get(histograms, histogram_defs[i].name) != NULL)
            json_object_set_new(histograms, histogram_defs[i].name, led_histogram(file, i));
}

json_t *copies_to_json(const struct stats_file *file)
{
    json_t *copies = json_object();
    for (uint64_t i = 0; i < stats_stream_count(file); i++) {
        const struct counters *counters = &file->streams[i].counters;
        uint64_t in_sync = least_in_sync(counters);
        char name[NAME_BYTES];
        text_format(name, sizeof(name), "%.*s", NAME_BYTES - 1, file->streams[i].name);
        json_object_set_new(copies, name,
                            json_pack("{so so so*}", "bytes_durable",
                                      json_count(counter_get(counters, COUNTER_bytes_durable)),
                                      "takeovers",
                                      json_count(counter_get(counters, COUNTER_takeovers)),
                                      "in_sync", in_sync > 0 ? json_count(in_sync) : NULL));
    }
    return copies;
}
