#include "brokerd/store/store.h"

#include "brokerd/store/inventory.h"

const struct store_terms store_terms_alone = { .serves = true,
                                               .takes_sender = true,
                                               .is_in_charge = true,
                                               .replicated_change = UINT64_MAX,
                                               .followed_position = UINT64_MAX };

struct welcome store_welcome(const struct store *store)
{
    const struct conf *conf = store->stream->conf;
    return (struct welcome){
        .forward_strategy = (uint8_t)conf->broker.forward_strategy,
        .ack_timing = (uint8_t)conf->broker.ack_timing,
        .persists = store->kind->takes_payload,
        .checksums = store->kind->takes_payload || conf->pipeline.verify_checksums,
    };
}

const struct cursor *store_find_cursor(const struct store *store, const char *name)
{
    for (uint32_t i = 0; i < store->status.cursor_count; i++)
        if (strcmp(store->status.cursors[i].name, name) == 0)
            return &store->status.cursors[i];
    return NULL;
}

void store_forget_removal(struct store *store)
{
    inventory_forget_removal(store->stream->broker->setup.inventory, store->stream->name);
    store->removal.code = 0;
}

int store_check_room_for_cursor(const struct store *store, struct error *err)
{
    if (store->status.cursor_count < CURSORS_MAX)
        return 0;
    return error_set(err, -ERROR_REFUSED,
                     "it already has %d cursors; drop one with \"weir stream forget\"",
                     CURSORS_MAX);
}

int store_check_position(const struct store *store, uint64_t position, struct error *err)
{
    if (position <= store->status.end.position)
        return 0;
    return error_set(err, -ERANGE,
                     "receiver.from is %" PRIu64 ", and the stream has only %" PRIu64
                     " messages; give at most that, or \"end\"",
                     position, store->status.end.position);
}

uint64_t store_add_gap(struct store *store, struct mark mark)
{
    stream_warning(store->stream, "recording a gap at %s", format_mark(mark).text);
    stream_wake(store->stream);
    return store->kind->add_gap(store, mark);
}

uint64_t store_end(struct store *store, const struct abort_reason *abort)
{
    if (abort != NULL)
        stream_warning(store->stream, "%s has aborted it: %s", abort_reason_author(abort),
                       abort->text);
    stream_wake(store->stream);
    return store->kind->end(store, abort);
}

int store_judge_error(struct error *err)
{
    static const int faults[] = { EIO,    EREMOTEIO, EUCLEAN,  EROFS,     EACCES, EPERM,
                                  ENODEV, ENXIO,     ENOTCONN, ETIMEDOUT, EAGAIN };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (err->code == -faults[i])
            err->code = -ERROR_AWAY;
    return error_code(err);
}

int store_judge_read_error(const struct store *store, struct error *err)
{
    bool is_cut = err->code == -ENODATA && stream_may_have_followers(store->stream);
    if ((err->code == -EBADMSG || is_cut) && store->terms.may_be_repaired)
        return error_set(
            err, -ERROR_AWAY,
            "the primary's log is damaged there, and waits to be repaired from another replica");
    return store_judge_error(err);
}
