#include "client/sender/resume.h"

#include "base/diag.h"
#include "client/sender/takeover.h"

static void say_appending(const struct footing *footing)
{
    diag_info("stream %s: appending at %s", footing->conf->pipeline.stream,
              format_mark(footing->place.end).text);
}

static struct takeover takeover_of(const struct footing *footing)
{
    return (struct takeover){ footing->conf, footing->supply->input, &footing->place,
                              &footing->abort };
}

static int refuse(const struct footing *footing, struct mark origin, struct error *err)
{
    const struct takeover takeover = takeover_of(footing);
    return takeover_refuse(&takeover, origin, err);
}

int footing_choose(struct footing *footing, struct error *err)
{
    const struct resume_point *place = &footing->place;
    const struct input *input = footing->supply->input;
    const struct takeover takeover = takeover_of(footing);
    if (footing->abort.by == ABORTED_BY_OPERATOR)
        return takeover_refuse_aborted(&takeover, err);
    int succession = takeover_choose(&takeover, &footing->origin, err);
    if (succession < 0)
        return succession;
    footing->succession = (enum succession)succession;
    if (succession == SUCCESSION_GAP)
        diag_warning("stream %s: its last sender was cut short, and what that one held is lost; "
                     "recording a gap at %s",
                     footing->conf->pipeline.stream, format_mark(place->end).text);
    footing->supply->next = footing->confirmed = footing->origin;
    if (footing->origin.position < place->end.position)
        diag_info("stream %s: comparing %s with the broker's %s", footing->conf->pipeline.stream,
                  input->name, format_span(footing->origin, place->end).text);
    else if (place->end.position > 0)
        say_appending(footing);
    return 0;
}

int footing_accept(struct footing *footing, struct error *err)
{
    const struct resume_point *place = &footing->place;
    if (footing->abort.by == ABORTED_BY_OPERATOR)
        return refuse(footing, place->end, err);
    if (!footing->supply->input->is_repeatable &&
        place->end.position > max_u64(footing->pushed_position, footing->origin.position))
        return error_set(err, -EBUSY, "another sender has appended to it meanwhile, up to %s",
                         format_mark(place->end).text);
    if (place->has_ended)
        supply_drain(footing->supply);
    return 0;
}

/* The broker has less than it once released. Returns -EAGAIN while that takes time to mend. */
static int go_back(struct footing *footing, struct error *err)
{
    struct supply *supply = footing->supply;
    const struct mark end = footing->place.end;
    if (!supply->input->is_repeatable || end.position < footing->origin.position)
        return error_set(err, -ENODATA, "the broker has lost %s, which cannot be read again",
                         format_span(end, supply->next).text);
    if (end.position < footing->confirmed.position) {
        diag_warning("stream %s: the broker has lost %s, which were durable; sending them again",
                     footing->conf->pipeline.stream, format_span(end, footing->confirmed).text);
        footing->confirmed = footing->origin;
    }
    return supply_rewind(supply, footing->origin, footing->confirmed) ? 0 : -EAGAIN;
}

/* The input differs from the stream's last, so it either follows that one or is refused. */
static int on_difference(struct footing *footing, struct error *err)
{
    struct supply *supply = footing->supply;
    const struct resume_point *place = &footing->place;
    if (footing->has_sent || !takeover_may_append(place) ||
        !mark_equal(footing->origin, place->origin.mark) || !supply->input->is_repeatable ||
        footing->origin.position == place->end.position)
        return refuse(footing, footing->origin, err);
    if (supply_rewind(supply, place->end, place->end)) {
        footing->origin = footing->confirmed = place->end;
        say_appending(footing);
        task_defer(supply->core, supply->wake);
    }
    return FOOTING_PENDING;
}

int footing_compare(struct footing *footing, struct error *err)
{
    struct supply *supply = footing->supply;
    const struct resume_point *place = &footing->place;
    int status = place->end.position < supply->next.position ? go_back(footing, err) : 0;
    if (status < 0)
        return status == -EAGAIN ? FOOTING_PENDING : status;
    bool is_there = supply_skip_to(supply, place->end.position);
    if (!is_there && supply_is_exhausted(supply) && supply->has_failed) {
        *err = supply->input->error;
        return error_code(err);
    }
    if (is_there ? !mark_equal(supply->next, place->end) : supply_is_exhausted(supply))
        return on_difference(footing, err);
    /* The broker may still turn the sender away, and what was read from a pipe would be lost. */
    if (!is_there || place->has_ended || supply->input->is_repeatable)
        supply_read(supply);
    if (!is_there)
        return FOOTING_PENDING;
    if (footing->persists)
        footing->confirmed = place->end;
    if (!place->has_ended)
        return FOOTING_GO_ON;
    if (supply->held_bytes > 0 || supply->has_failed)
        return refuse(footing, footing->has_sent ? place->end : footing->origin, err);
    return supply_is_exhausted(supply) ? FOOTING_ALL_THERE : FOOTING_PENDING;
}

int footing_note_reading(struct footing *footing, struct error *err)
{
    const struct pipe_history *history = &footing->supply->input->history;
    struct pipe_note *note = &footing->note;
    const struct id id = footing->has_sent ? footing->place.stream : (struct id){ 0 };
    if (note->state == PIPE_READING && id_equal(note->stream_id, id))
        return 0;
    *note = (struct pipe_note){ .state = PIPE_READING, .stream_id = id, .pipe = history->pipe };
    text_format(note->stream, sizeof(note->stream), "%s", footing->conf->pipeline.stream);
    return pipe_history_save(history, note, err);
}

void footing_note_exit(struct footing *footing, bool has_finished)
{
    const struct supply *supply = footing->supply;
    const struct pipe_history *history = &supply->input->history;
    struct pipe_note *note = &footing->note;
    struct error err;
    if (note->state != PIPE_READING || supply->held_bytes > 0 || supply->input->holds_partial ||
        supply->ends_in_gap || footing->confirmed.position < supply->next.position)
        return;
    note->state = has_finished ? PIPE_UNKNOWN : PIPE_STOPPED;
    note->position = supply->next.position;
    if (pipe_history_save(history, footing->has_sent ? note : &history->found, &err) < 0)
        diag_warning("%s", err.text);
}

static const char *confirmed_word(const struct footing *footing)
{
    return footing->persists ? "durable" : "delivered";
}

int footing_report_success(const struct footing *footing, bool keeps_open, struct error *err)
{
    const char *stream = footing->conf->pipeline.stream;
    const char *input = footing->supply->input->name;
    const struct resume_point *place = &footing->place;
    const struct mark *end = &footing->supply->next;
    uint64_t bytes = end->offset - footing->origin.offset;
    if (place->damage.end > footing->origin.position && place->damage.first < end->position)
        return error_set(
            err, -EBADMSG,
            "the broker's log is damaged, and positions %" PRIu64 " to %" PRIu64
            " of this input are lost from it; keep %s, and restore the log, or run \"weir "
            "stream delete\" and send it anew",
            place->damage.first, place->damage.end - 1, input);
    if (place->has_expired && mark_equal(footing->origin, place->origin.mark))
        diag_warning("stream %s: all %" PRIu64 " bytes of %s have reached the broker%s, but "
                     "retention has deleted some of them since; \"weir stream stat\" shows what is "
                     "kept. To store it anew, run \"weir stream delete\" first",
                     stream, bytes, input, footing->pushed_position == 0 ? " before" : "");
    else if (place->has_ended && footing->pushed_position == 0)
        diag_info("stream %s: it has ended, and already holds all %" PRIu64 " bytes of %s; nothing "
                  "was sent",
                  stream, bytes, input);
    else
        diag_info("stream %s: all %" PRIu64 " bytes, in %" PRIu64 " message%s, are %s%s", stream,
                  bytes, end->position - footing->origin.position,
                  plural(end->position - footing->origin.position), confirmed_word(footing),
                  keeps_open && !place->has_ended ? "; the stream stays open" : "");
    return 0;
}

void footing_report_failure(const struct footing *footing, const struct error *failure)
{
    const struct supply *supply = footing->supply;
    uint64_t lost_bytes = supply->next.offset + supply->held_bytes - footing->confirmed.offset;
    char text[2 * ERROR_TEXT_BYTES];
    text_format(text, sizeof(text), "stream %s: %s", footing->conf->pipeline.stream, failure->text);
    if (footing->has_sent && failure->code != -EBADMSG)
        text_append(text, sizeof(text), "; only what came before %s is known to be %s",
                    format_mark(footing->confirmed).text, confirmed_word(footing));
    if (!supply->input->is_repeatable && lost_bytes > 0)
        text_append(text, sizeof(text), "; the %" PRIu64 " bytes read since cannot be read again",
                    lost_bytes);
    diag_error("%s", text);
}
