#include "client/sender/takeover.h"

#include "base/units.h"

#define OTHER_STREAM "choose another pipeline.stream, or run \"weir stream delete\" first"

int takeover_refuse_aborted(const struct takeover *takeover, struct error *err)
{
    return error_set(err, -EEXIST, "%s aborted it at %s (%s); " OTHER_STREAM,
                     abort_reason_author(takeover->abort), format_mark(takeover->point->end).text,
                     takeover->abort->text);
}

int takeover_refuse(const struct takeover *takeover, struct mark origin, struct error *err)
{
    const struct input *input = takeover->input;
    const struct resume_point *point = takeover->point;
    if (takeover->abort->by != ABORTED_BY_NOBODY)
        return takeover_refuse_aborted(takeover, err);
    const char *remedy =
        point->has_ended ? OTHER_STREAM : "send the same input to go on with it, or " OTHER_STREAM;
    if (origin.position == point->end.position)
        return error_set(err, -EEXIST, "it has ended at %s, and takes no more; %s",
                         format_mark(point->end).text, remedy);
    return error_set(err, -EEXIST, "%s is not the input that the broker holds at %s%s; %s",
                     input->name, format_span(origin, point->end).text,
                     point->has_ended ? ", where the stream has ended" : "", remedy);
}

/* Marks compare messages, so both inputs must have been cut alike. */
static int check_comparable(const struct takeover *takeover, struct error *err)
{
    const struct conf *conf = takeover->conf;
    const struct input *input = takeover->input;
    const struct resume_point *point = takeover->point;
    const struct origin *last = &point->origin;
    enum framing framing = conf->sender.framing;
    uint64_t held_bytes = input_bytes_between(last->framing, last->mark, point->end);
    /* A file in /proc has a size of 0 whatever it holds. */
    if (input->total_bytes != UINT64_MAX && input->total_bytes > 0 &&
        (input->total_bytes < held_bytes ||
         (last->state != INPUT_UNFINISHED && input->total_bytes > held_bytes)))
        return takeover_refuse(takeover, last->mark, err);
    if (framing_varies(framing) || conf->sender_to_broker.message_size == last->message_bytes ||
        held_bytes == 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "it was sent with a message_size of %s, and this sender has %s; use the same, "
                     "or " OTHER_STREAM,
                     format_exact_size(last->message_bytes).text,
                     format_exact_size(conf->sender_to_broker.message_size).text);
}

bool takeover_knows_boundary(const struct conf *conf, const struct input *input)
{
    return conf->sender.framing == FRAMING_BYTES || input->is_repeatable || input->gives_messages ||
           input->history.is_fresh || input->history.found.state == PIPE_STOPPED;
}

static bool was_cut_short(const struct origin *last)
{
    return last->message_bytes != 0 && last->state == INPUT_UNFINISHED;
}

/* Whether this pipe's last reader lost nothing, and the stream still ends where it stopped. */
static bool continues_exactly(const struct takeover *takeover)
{
    const struct pipe_history *history = &takeover->input->history;
    const struct resume_point *point = takeover->point;
    return history->found.state == PIPE_STOPPED &&
           id_equal(history->found.stream_id, point->stream) &&
           history->found.position == point->end.position &&
           (point->origin.keeps_open || history->is_same_pipe);
}

/* Whether its last reader took bytes for a stream that knows nothing of that reader. */
static bool has_unknown_loss(const struct takeover *takeover)
{
    const struct pipe_history *history = &takeover->input->history;
    const struct pipe_note *note = &history->found;
    if (note->state != PIPE_READING || id_equal(note->stream_id, takeover->point->stream))
        return false;
    return history->is_same_pipe || (id_is_zero(note->stream_id) &&
                                     strcmp(note->stream, takeover->conf->pipeline.stream) == 0 &&
                                     takeover->conf->sender.on_eof == ON_EOF_KEEP_OPEN);
}

static int check_boundary(const struct takeover *takeover, struct error *err)
{
    const struct input *input = takeover->input;
    const struct origin *last = &takeover->point->origin;
    if (takeover_knows_boundary(takeover->conf, input))
        return 0;
    if (was_cut_short(last) && !last->is_repeatable)
        return error_set(
            err, -ERROR_CONFLICT,
            "its last sender was cut short at %s, so %s may now begin in the middle of a message. "
            "Stop its writer, "
            "run \"weir stream gap %s\", and start the writer again at a whole message",
            format_mark(takeover->point->end).text, input->name, takeover->conf->pipeline.stream);
    return 0;
}

/* The broker knows nothing of this loss, so an operator has no way to answer for it there. */
static int check_pipe_is_new(const struct takeover *takeover, struct error *err)
{
    const struct input *input = takeover->input;
    if (takeover_knows_boundary(takeover->conf, input) || !input->history.is_same_pipe ||
        !has_unknown_loss(takeover))
        return 0;
    return error_set(
        err, -ERROR_CONFLICT,
        "the last sender that read %s was cut short, so it may now begin in the middle of a "
        "message. Stop its writer, make the pipe anew, and start the writer again",
        input->name);
}

/* For an input that goes at the stream's end. */
static int append(const struct takeover *takeover, struct error *err)
{
    const struct resume_point *point = takeover->point;
    const struct origin *last = &point->origin;
    if (continues_exactly(takeover))
        return SUCCESSION_EXACT;
    if (check_boundary(takeover, err) < 0 || check_pipe_is_new(takeover, err) < 0)
        return error_code(err);
    const struct pipe_history *history = &takeover->input->history;
    bool has_lost =
        last->mark.position < point->end.position ||
        (!last->is_repeatable && last->keeps_open && takeover->abort->by == ABORTED_BY_NOBODY) ||
        (history->is_same_pipe && history->found.state == PIPE_READING);
    return (was_cut_short(last) && has_lost) || has_unknown_loss(takeover) ? SUCCESSION_GAP
                                                                           : SUCCESSION_PLAIN;
}

/* Its messages cannot be compared with the stream's, and it takes no other input's place. */
static int refuse_messages(const struct takeover *takeover, struct error *err)
{
    const struct resume_point *point = takeover->point;
    if (point->has_ended)
        return takeover_refuse(takeover, point->end, err);
    if (takeover->abort->by != ABORTED_BY_NOBODY)
        return error_set(err, -EEXIST,
                         "its sender aborted it at %s (%s); resume it from there, or " OTHER_STREAM,
                         format_mark(point->end).text, takeover->abort->text);
    return error_set(
        err, -EEXIST,
        "its last sender was cut short at %s; resume it from there, append after a gap "
        "with sender.on_eof = keep_open, or " OTHER_STREAM,
        format_mark(point->end).text);
}

int takeover_choose(const struct takeover *takeover, struct mark *origin, struct error *err)
{
    const struct conf *conf = takeover->conf;
    const struct input *input = takeover->input;
    const struct resume_point *point = takeover->point;
    const struct origin *last = &point->origin;
    bool is_aborted = takeover->abort->by != ABORTED_BY_NOBODY;
    bool is_long_lived =
        !is_aborted && (last->keeps_open || conf->sender.on_eof == ON_EOF_KEEP_OPEN);
    *origin = point->end;
    if (framing_check(last, point->end, conf->sender.framing, err) < 0)
        return error_code(err);
    if (input->resumes) {
        *origin = last->state == INPUT_UNFINISHED || point->has_ended || is_aborted ? last->mark
                                                                                    : point->end;
        return SUCCESSION_EXACT;
    }
    if (takeover_may_append(point)) {
        if (last->state == INPUT_UNHEARD && last->is_repeatable && input->is_repeatable &&
            check_comparable(takeover, err) == 0)
            *origin = last->mark;
        return append(takeover, err);
    }
    if (input->is_repeatable && (point->has_ended || last->is_repeatable || !is_long_lived)) {
        *origin = last->mark;
        return check_comparable(takeover, err) < 0 ? error_code(err) : SUCCESSION_PLAIN;
    }
    if (input->gives_messages && (point->has_ended || !is_long_lived))
        return refuse_messages(takeover, err);
    /* A comparison would use up the pipe's bytes, and they would be lost if it failed. */
    if (is_aborted)
        return takeover_refuse_aborted(takeover, err);
    if (point->has_ended)
        return error_set(err, -EEXIST,
                         "it has ended at %s, and a pipe cannot be compared with it; " OTHER_STREAM,
                         format_mark(point->end).text);
    if (is_long_lived)
        return append(takeover, err);
    return check_boundary(takeover, err) < 0
               ? error_code(err)
               : error_set(
                     err, -EEXIST,
                     "its last sender was cut short at %s, and a pipe cannot be compared with "
                     "what it sent; append with sender.on_eof = keep_open, or " OTHER_STREAM,
                     format_mark(point->end).text);
}
