#include "stats/traffic.h"

#include <string.h>

/* Closed channels stay visible until there are this many entries; then they are used again. */
#define CHANNELS_REMEMBERED 256

static void add(struct traffic *sum, const struct traffic *part)
{
    cell_add(&sum->bytes_in, cell_get(&part->bytes_in));
    cell_add(&sum->bytes_out, cell_get(&part->bytes_out));
    cell_add(&sum->errors, cell_get(&part->errors));
}

static uint32_t find_rail(struct stats_traffic *traffic, const struct traffic_name *name)
{
    uint32_t index = 0;
    for (; index < traffic_rail_count(traffic); index++)
        if (strcmp(traffic->rails[index].address, name->local) == 0 &&
            strcmp(traffic->rails[index].device, name->device) == 0)
            return index;
    if (index < STATS_RAILS_MAX) {
        text_format(traffic->rails[index].address, STATS_HOST_BYTES, "%s", name->local);
        text_format(traffic->rails[index].device, STATS_HOST_BYTES, "%s", name->device);
        traffic->rails[index].port = name->port;
        atomic_store(&traffic->rail_count, index + 1);
    }
    return index;
}

static bool is_named(const struct stats_channel *channel, uint32_t rail,
                     const struct traffic_name *name)
{
    return channel->rail == rail && channel->number == name->number &&
           strcmp(channel->stream, name->stream) == 0 &&
           strcmp(channel->receiver, name->receiver) == 0 &&
           strcmp(channel->remote, name->remote) == 0;
}

static void give_name(struct stats_channel *channel, uint32_t rail, const struct traffic_name *name)
{
    *channel = (struct stats_channel){ .rail = rail, .number = name->number };
    text_format(channel->stream, sizeof(channel->stream), "%s", name->stream);
    text_format(channel->receiver, sizeof(channel->receiver), "%s", name->receiver);
    text_format(channel->remote, sizeof(channel->remote), "%s", name->remote);
}

static struct stats_channel *find_channel(struct stats_traffic *traffic, uint32_t rail,
                                          const struct traffic_name *name)
{
    uint32_t count = traffic_channel_count(traffic);
    struct stats_channel *closed = NULL;
    for (struct stats_channel *at = traffic->channels; at < traffic->channels + count; at++) {
        if (atomic_load(&at->is_open))
            continue;
        if (is_named(at, rail, name))
            return at;
        closed = closed == NULL ? at : closed;
    }
    if (closed != NULL && count >= CHANNELS_REMEMBERED) {
        add(&traffic->rails[closed->rail].retired, &closed->totals);
        give_name(closed, rail, name);
        return closed;
    }
    if (count == STATS_CHANNELS_MAX)
        return NULL;
    give_name(&traffic->channels[count], rail, name);
    atomic_store(&traffic->channel_count, count + 1);
    return &traffic->channels[count];
}

struct traffic *traffic_open(struct stats_traffic *traffic, const struct traffic_name *name)
{
    uint32_t rail = find_rail(traffic, name);
    struct stats_channel *channel =
        rail < STATS_RAILS_MAX ? find_channel(traffic, rail, name) : NULL;
    if (channel == NULL)
        return NULL;
    atomic_store(&channel->is_open, true);
    return &channel->totals;
}

void stats_close_traffic(struct traffic *totals)
{
    atomic_store(&OWNER_OF(totals, struct stats_channel, totals)->is_open, false);
}

unsigned traffic_sum_rail(const struct stats_traffic *traffic, uint32_t rail, struct traffic *sum)
{
    unsigned open_count = 0;
    *sum = (struct traffic){ 0 };
    add(sum, &traffic->rails[rail].retired);
    for (uint32_t i = 0; i < traffic_channel_count(traffic); i++) {
        if (traffic->channels[i].rail == rail) {
            add(sum, &traffic->channels[i].totals);
            open_count += atomic_load(&traffic->channels[i].is_open) != 0;
        }
    }
    return open_count;
}
