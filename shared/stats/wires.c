#include "stats/wires.h"

#include <string.h>

/* Closed channels stay visible until there are this many entries; then they are used again. */
#define CHANNELS_REMEMBERED 256

static void add(struct wire *sum, const struct wire *part)
{
    cell_add(&sum->bytes_in, cell_get(&part->bytes_in));
    cell_add(&sum->bytes_out, cell_get(&part->bytes_out));
    cell_add(&sum->errors, cell_get(&part->errors));
}

static uint32_t find_rail(struct stats_wires *wires, const struct wire_name *name)
{
    uint32_t index = 0;
    for (; index < wires_rail_count(wires); index++)
        if (strcmp(wires->rails[index].address, name->local) == 0 &&
            strcmp(wires->rails[index].device, name->device) == 0)
            return index;
    if (index < STATS_RAILS_MAX) {
        text_format(wires->rails[index].address, STATS_HOST_BYTES, "%s", name->local);
        text_format(wires->rails[index].device, STATS_HOST_BYTES, "%s", name->device);
        wires->rails[index].port = name->port;
        atomic_store(&wires->rail_count, index + 1);
    }
    return index;
}

static bool is_named(const struct stats_channel *channel, uint32_t rail,
                     const struct wire_name *name)
{
    return channel->rail == rail && channel->number == name->number &&
           strcmp(channel->stream, name->stream) == 0 &&
           strcmp(channel->receiver, name->receiver) == 0 &&
           strcmp(channel->remote, name->remote) == 0;
}

static void give_name(struct stats_channel *channel, uint32_t rail, const struct wire_name *name)
{
    *channel = (struct stats_channel){ .rail = rail, .number = name->number };
    text_format(channel->stream, sizeof(channel->stream), "%s", name->stream);
    text_format(channel->receiver, sizeof(channel->receiver), "%s", name->receiver);
    text_format(channel->remote, sizeof(channel->remote), "%s", name->remote);
}

static struct stats_channel *find_channel(struct stats_wires *wires, uint32_t rail,
                                          const struct wire_name *name)
{
    uint32_t count = wires_channel_count(wires);
    struct stats_channel *closed = NULL;
    for (struct stats_channel *at = wires->channels; at < wires->channels + count; at++) {
        if (atomic_load(&at->is_open))
            continue;
        if (is_named(at, rail, name))
            return at;
        closed = closed == NULL ? at : closed;
    }
    if (closed != NULL && count >= CHANNELS_REMEMBERED) {
        add(&wires->rails[closed->rail].retired, &closed->wire);
        give_name(closed, rail, name);
        return closed;
    }
    if (count == STATS_CHANNELS_MAX)
        return NULL;
    give_name(&wires->channels[count], rail, name);
    atomic_store(&wires->channel_count, count + 1);
    return &wires->channels[count];
}

struct wire *wires_open(struct stats_wires *wires, const struct wire_name *name)
{
    uint32_t rail = find_rail(wires, name);
    struct stats_channel *channel = rail < STATS_RAILS_MAX ? find_channel(wires, rail, name) : NULL;
    if (channel == NULL)
        return NULL;
    atomic_store(&channel->is_open, true);
    return &channel->wire;
}

void stats_close_wire(struct wire *wire)
{
    atomic_store(&OWNER_OF(wire, struct stats_channel, wire)->is_open, false);
}

unsigned wires_sum_rail(const struct stats_wires *wires, uint32_t rail, struct wire *sum)
{
    unsigned open_count = 0;
    *sum = (struct wire){ 0 };
    add(sum, &wires->rails[rail].retired);
    for (uint32_t i = 0; i < wires_channel_count(wires); i++) {
        if (wires->channels[i].rail == rail) {
            add(sum, &wires->channels[i].wire);
            open_count += atomic_load(&wires->channels[i].is_open) != 0;
        }
    }
    return open_count;
}
