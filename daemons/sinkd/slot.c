#include "sinkd/slot.h"

#include <stdlib.h>

#include "base/diag.h"
#include "daemon/allocate.h"

static void on_done(void *owner, const struct error *outcome)
{
    struct slot *slot = owner;
    slot_look(slot);
    slot->outcome = *outcome;
    slot->is_done = true;
    task_defer(slot->setup.host.core, slot->wake);
}

static void prepare(struct job *job)
{
    struct slot *slot = OWNER_OF(job, struct slot, preparation);
    struct error err;
    if (template_make_folders(slot->conf, &slot->expansion, &err) < 0 ||
        output_check(&slot->expansion.conf, &err) < 0)
        slot->outcome = err;
}

static int start_receiver(struct slot *slot, struct error *err)
{
    struct receiver_setup *setup = &slot->setup;
    if ((*err = slot->outcome).code != 0 ||
        output_open(&setup->output, setup->host.core, setup->host.conf, err) < 0)
        return error_code(err);
    if (receiver_start(&slot->receiver, setup, err) < 0) {
        setup->output->ops->destroy(setup->output);
        return error_code(err);
    }
    diag_info("stream %s: writing %s", slot->expansion.stream, setup->output->name);
    return 0;
}

static void on_prepared(struct job *job)
{
    static const struct error stopped = { -ERROR_STOPPED, "the receiver was stopped" };
    struct slot *slot = OWNER_OF(job, struct slot, preparation);
    struct error err;
    if (slot->is_stopping) {
        on_done(slot, &stopped);
    } else if (start_receiver(slot, &err) < 0) {
        diag_error("stream %s: %s", slot->expansion.stream, err.text);
        on_done(slot, &err);
    }
}

struct slot *slot_start(const struct receiver_setup *setup, const struct watcher *watcher,
                        const char *stream, struct task *wake)
{
    struct slot *slot = allocate(1, sizeof(*slot));
    slot->conf = setup->host.conf;
    slot->wake = wake;
    slot->began_ns = slot->moved_ns = core_now(setup->host.core);
    template_expand(&slot->expansion, slot->conf, stream);
    slot->setup = *setup;
    dialer_pass_on(&watcher->dialer, watcher->link, &slot->setup.broker);
    slot->setup.host.conf = &slot->expansion.conf;
    slot->setup.host.on_done = on_done;
    slot->setup.host.owner = slot;
    slot->preparation = (struct job){ .work = prepare, .done = on_prepared };
    core_offload(setup->host.core, &slot->preparation);
    return slot;
}

void slot_look(struct slot *slot)
{
    if (slot->receiver == NULL || slot->is_done)
        return;
    const struct receiver_standing before = slot->standing;
    slot->standing = receiver_standing(slot->receiver);
    if (slot->standing.position != before.position || !before.is_at_rest)
        slot->moved_ns = core_now(slot->setup.host.core);
}

static void stop_by(struct slot *slot, void (*stop)(struct receiver *receiver))
{
    if (!slot->is_stopping && !slot->is_done && slot->receiver != NULL)
        stop(slot->receiver);
    slot->is_stopping = true;
}

void slot_stop(struct slot *slot)
{
    stop_by(slot, receiver_stop);
}

void slot_pause(struct slot *slot)
{
    stop_by(slot, receiver_pause);
}

void slot_destroy(struct slot *slot)
{
    if (slot->receiver != NULL) {
        slot->setup.output->ops->destroy(slot->setup.output);
        receiver_destroy(slot->receiver);
    }
    expansion_destroy(&slot->expansion);
    free(slot);
}
