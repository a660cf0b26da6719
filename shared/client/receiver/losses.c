#include "client/receiver/losses.h"

#include "base/diag.h"

int losses_on_frame(struct losses *losses, const struct frame *frame, struct error *err)
{
    struct gap gap;
    if (frame_read_abort(frame, &losses->abort))
        return 0;
    if (frame->type == FRAME_GROUP_END && losses->group != NULL &&
        frame_read(frame, &losses->group_end, sizeof(losses->group_end)))
        return 0;
    if (frame->type != FRAME_GAP || !frame_read(frame, &gap, sizeof(gap))) {
        losses->abort = (struct abort_reason){ 0 };
        return frame_unexpected(frame, err);
    }
    if (losses->gap_count > 0 && gap.last_position <= losses->last_gap.last_position)
        return 0;
    diag_warning("stream %s: it has %s, where input was lost that cannot be sent again",
                 losses->stream, format_gap(&gap).text);
    if (losses->gap_count++ == 0)
        losses->first_gap = gap;
    losses->last_gap = gap;
    return 0;
}

static void report_parked(const struct losses *losses, struct error *err)
{
    uint64_t count = losses->group_end.parked_count;
    error_format(err, -ERROR_INCOMPLETE,
                 "it is incomplete: group %s has parked %" PRIu64 " message%s, from position "
                 "%" PRIu64 " on. \"weir stream stat\" lists them, and \"weir stream retry %s %s\" "
                 "gives them out again",
                 losses->group, count, plural(count), losses->group_end.first_parked,
                 losses->stream, losses->group);
    diag_error("stream %s: %s", losses->stream, err->text);
}

int losses_report(const struct losses *losses, struct mark end, uint64_t bytes, struct error *err)
{
    const struct abort_reason *reason = &losses->abort;
    char more[96] = "";
    err->code = 0;
    if (losses->group != NULL)
        end = losses->group_end.end;
    if (losses->group_end.parked_count > 0)
        report_parked(losses, err);
    if (losses->gap_count > 1)
        text_format(more, sizeof(more), ", and %" PRIu64 " more up to position %" PRIu64,
                    losses->gap_count - 1, losses->last_gap.last_position);
    if (losses->gap_count > 0) {
        error_format(err, -ERROR_INCOMPLETE,
                     "it is incomplete: it has %s%s. All that there is up to %s is written "
                     "out; \"weir stream stat\" lists the gaps, and receiver.from starts after one",
                     format_gap(&losses->first_gap).text, more, format_mark(end).text);
        diag_error("stream %s: %s", losses->stream, err->text);
    }
    if (reason->by != ABORTED_BY_NOBODY) {
        error_format(err, -ERROR_INCOMPLETE,
                     "it is incomplete: %s aborted it at %s: %s. This receiver wrote out %" PRIu64
                     " bytes; have the input sent anew",
                     abort_reason_author(reason), format_mark(end).text, reason->text, bytes);
        diag_error("stream %s: %s", losses->stream, err->text);
    }
    return err->code;
}
