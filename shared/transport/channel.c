#include "transport/channel.h"

static void report_failure(struct task *task)
{
    struct channel *channel = OWNER_OF(task, struct channel, report);
    if (!channel->closing)
        channel->events->on_failed(channel, &channel->error);
}

void channel_init(struct channel *channel, const struct transport *transport,
                  const struct channel_setup *setup)
{
    channel->transport = transport;
    channel->core = setup->core;
    channel->events = setup->events;
    channel->owner = setup->owner;
    channel->identifies = setup->identifies;
    channel->pull_bytes_max = GIB;
    channel->heard_ns = core_now(setup->core);
    task_init(&channel->report, report_failure);
}

void channel_fail(struct channel *channel, const struct error *err)
{
    if (!channel_is_live(channel))
        return;
    channel->error = *err;
    task_defer(channel->core, &channel->report);
}

void channel_fail_with(struct channel *channel, int code, const char *text)
{
    struct error err;
    error_format(&err, code, "%s", text);
    channel_fail(channel, &err);
}

struct exposure exposure_unmade;

struct exposure *channel_fail_exposure(struct channel *channel)
{
    channel_fail_with(channel, -ENOMEM, NO_MEMORY_TEXT);
    return &exposure_unmade;
}

void channel_finish(struct channel *channel)
{
    task_cancel(&channel->report);
    channel->events->on_closed(channel);
}
