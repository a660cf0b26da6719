#include "brokerd/ingest/handshake.h"

/* A stream that its sender aborted is still open to that input. */
static bool is_closed(const struct store_status *status)
{
    return status->has_ended && (status->abort == NULL || status->abort->by != ABORTED_BY_SENDER);
}

/* A sender that has had nothing released may begin a stream that is not there, or is no longer. */
static int check_identity(const struct store *store, const struct hello *hello, struct error *err)
{
    const struct store_status *status = &store->status;
    if (id_is_zero(hello->stream_id) || id_equal(hello->stream_id, status->id) ||
        (id_is_zero(status->id) && hello->mark.position == 0))
        return 0;
    return error_set(err, -ESTALE, "the stream that this sender had sent up to %s is gone; %s",
                     format_mark(hello->mark).text,
                     store->removal.code != 0
                         ? store->removal.text
                         : "it was deleted, or the broker has another broker.log_dir");
}

int handshake_offer(struct log_input *input, struct store *store, struct link *link,
                    struct error *err)
{
    const struct store_status *status = &store->status;
    if (check_identity(store, &link->hello, err) < 0 ||
        (status->abort != NULL && link_require(link, FEATURE_ABORT, "this sender", err) < 0))
        return error_code(err);
    if (status->abort != NULL)
        link_send(link, FRAME_ABORT, status->abort, sizeof(*status->abort));
    input->id = !id_is_zero(status->id) ? status->id : link->hello.stream_id;
    if (id_is_zero(input->id))
        core_random(store->stream->core, &input->id, sizeof(input->id));
    const struct resume_point point = {
        .stream = input->id,
        .end = status->end,
        .origin = status->origin,
        .damage = status->loss,
        .has_ended = is_closed(status),
        .has_expired = status->has_expired,
        .tag_rest = status->tag_rest,
    };
    link_send(link, FRAME_RESUME, &point, sizeof(point));
    return 0;
}

/* An aborted stream reopens for the same input, or for one that turns the abort into a gap. */
static bool is_valid(const struct begin *begin, const struct store_status *status)
{
    const struct origin *origin = &begin->origin;
    return origin->framing < FRAMING_COUNT && origin->state == INPUT_UNFINISHED &&
           origin->mark.position <= status->end.position && begin->succession < SUCCESSION_COUNT &&
           (!status->has_ended || mark_equal(origin->mark, status->origin.mark) ||
            (begin->succession == SUCCESSION_GAP && mark_equal(origin->mark, status->end)));
}

static bool leaves_gap(const struct origin *last, const struct begin *begin)
{
    if (begin->succession != SUCCESSION_PLAIN)
        return begin->succession == SUCCESSION_GAP;
    return last->state == INPUT_UNFINISHED && begin->origin.mark.position > last->mark.position;
}

int handshake_accept(struct log_input *input, const struct store_status *status,
                     const struct link *link, const struct frame *frame, struct error *err)
{
    struct begin begin;
    if (is_closed(status) ||
        !frame_read_grown(frame, &begin, sizeof(begin.origin), sizeof(begin)) ||
        !is_valid(&begin, status))
        return frame_unexpected(frame, err);
    if (framing_check(&status->origin, status->end, begin.origin.framing, err) < 0)
        return error_code(err);
    const struct content content = { begin.origin.framing, begin.has_mode != 0,
                                     begin.mode & CONTENT_MODE_BITS };
    input->shape = link->hello.shape;
    input->origin = begin.origin;
    input->tag_rest = begin.tag_rest;
    input->content = status->end.position > 0 ? content_add(status->content, content) : content;
    input->follows_gap = leaves_gap(&status->origin, &begin);
    return 0;
}
