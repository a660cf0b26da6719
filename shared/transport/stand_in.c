#include "transport/stand_in.h"

#include "transport/channel.h"

static void finish(struct task *task)
{
    channel_finish(&OWNER_OF(task, struct stand_in, finish)->channel);
}

static void stand_in_close(struct channel *channel)
{
    channel->closing = true;
    task_defer(channel->core, &OWNER_OF(channel, struct stand_in, channel)->finish);
}

struct channel *stand_in_start(struct stand_in *stand_in, const struct channel_setup *setup,
                               const struct address *peer)
{
    static const struct transport transport = { .scheme = "", .close = stand_in_close };
    stand_in->channel = (struct channel){ 0 };
    if (peer != NULL)
        stand_in->channel.peer = *peer;
    channel_init(&stand_in->channel, &transport, setup);
    task_init(&stand_in->finish, finish);
    channel_fail_with(&stand_in->channel, -ENOMEM, NO_MEMORY_TEXT);
    return &stand_in->channel;
}
