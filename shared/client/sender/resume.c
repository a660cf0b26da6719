#include "client/sender/resume.h"

#include "base/diag.h"
#include "client/sender/takeover.h"

/* A receiver finds the note with which a dataset starts anew within one message. */
#define ANEW_MESSAGE_BYTES_MIN 64

static void say_appending(const struct resume *resume)
{
    diag_info("stream %s: appending at %s", resume->conf->pipeline.stream,
              format_mark(resume->point.end).text);
}

static struct takeover takeover_of(const struct resume *resume)
{
    return (struct takeover){ resume->conf, resume->queue->input, &resume->point, &resume->abort };
}

static int refuse(const struct resume *resume, struct mark origin, struct error *err)
{
    const struct takeover takeover = takeover_of(resume);
    return takeover_refuse(&takeover, origin, err);
}

static bool is_same_dataset(const struct resume *resume)
{
    const struct input *input = resume->queue->input;
    return input->tag != 0 && input->tag == (resume->point.origin.is_repeatable & ~TAG_ANEW) &&
           memcmp(&input->tag_rest, &resume->point.tag_rest, sizeof(input->tag_rest)) == 0;
}

/* A dataset that may be the stream's last input must begin as that one did. */
static void place_input(struct resume *resume)
{
    const struct resume_point *point = &resume->point;
    uint8_t last_tag = point->origin.is_repeatable;
    bool is_last = mark_equal(resume->origin, point->origin.mark);
    resume->queue->input->place = (struct input_place){
        .stream = point->stream,
        .position = resume->origin.position,
        .is_anew = is_last && is_same_dataset(resume) && (last_tag & TAG_ANEW) != 0,
        .is_plain = is_last && last_tag == 1 && resume->origin.position < point->end.position,
    };
}

uint8_t resume_tag(const struct resume *resume)
{
    const struct input *input = resume->queue->input;
    if (input->tag == 0 || input->place.is_plain)
        return input->is_repeatable;
    return input->tag | (input->place.is_anew ? TAG_ANEW : 0);
}

int resume_choose(struct resume *resume, struct error *err)
{
    const struct resume_point *point = &resume->point;
    const struct input *input = resume->queue->input;
    const struct takeover takeover = takeover_of(resume);
    if (resume->abort.by == ABORTED_BY_OPERATOR)
        return takeover_refuse_aborted(&takeover, err);
    int succession = takeover_choose(&takeover, &resume->origin, err);
    if (succession < 0)
        return succession;
    resume->succession = (enum succession)succession;
    if (succession == SUCCESSION_GAP)
        diag_warning("stream %s: its last sender was cut short, and what that one held is lost; "
                     "recording a gap at %s",
                     resume->conf->pipeline.stream, format_mark(point->end).text);
    place_input(resume);
    const struct mark first = input->resumes ? point->end : resume->origin;
    resume->queue->next = resume->confirmed = first;
    resume->first_position = resume->queue->released = first.position;
    if (first.position < point->end.position)
        diag_info("stream %s: comparing %s with the broker's %s", resume->conf->pipeline.stream,
                  input->name, format_span(resume->origin, point->end).text);
    else if (point->end.position > 0)
        say_appending(resume);
    return 0;
}

int resume_accept(struct resume *resume, struct error *err)
{
    const struct resume_point *point = &resume->point;
    if (resume->abort.by == ABORTED_BY_OPERATOR)
        return refuse(resume, point->end, err);
    if (!resume->queue->input->is_repeatable &&
        point->end.position > max_u64(resume->pushed_position, resume->first_position))
        return error_set(err, -EBUSY, "another sender has appended to it meanwhile, up to %s",
                         format_mark(point->end).text);
    if (point->has_ended)
        send_queue_drain(resume->queue);
    return 0;
}

/* The broker has less than it once released. Returns -EAGAIN while that takes time to mend. */
static int go_back(struct resume *resume, struct error *err)
{
    struct send_queue *queue = resume->queue;
    const struct mark end = resume->point.end;
    if (!queue->input->is_repeatable || end.position < resume->origin.position)
        return error_set(err, -ENODATA, "the broker has lost %s, which cannot be read again",
                         format_span(end, queue->next).text);
    if (end.position < resume->confirmed.position) {
        diag_warning("stream %s: the broker has lost %s, which were durable; sending them again",
                     resume->conf->pipeline.stream, format_span(end, resume->confirmed).text);
        resume->confirmed = resume->origin;
    }
    return send_queue_rewind(queue, resume->origin, resume->confirmed) ? 0 : -EAGAIN;
}

/* The gap keeps any reader but one that rebuilds the tree from taking the stream for whole. */
static void start_anew(struct resume *resume)
{
    struct input *input = resume->queue->input;
    input->place.is_anew = true;
    resume->succession = SUCCESSION_GAP;
    diag_warning("stream %s: %s has changed since the last attempt; sending all of it anew at %s",
                 resume->conf->pipeline.stream, input->name, format_mark(resume->origin).text);
}

/* The input differs from the stream's last, so it follows that one, replaces it, or is refused. */
static int on_difference(struct resume *resume, struct error *err)
{
    struct send_queue *queue = resume->queue;
    const struct resume_point *point = &resume->point;
    bool appends = takeover_may_append(point);
    bool replaces = !point->has_ended && is_same_dataset(resume) &&
                    queue->shape.message_bytes >= ANEW_MESSAGE_BYTES_MIN;
    if (resume->has_sent || !(appends || replaces) ||
        !mark_equal(resume->origin, point->origin.mark) || !queue->input->is_repeatable ||
        resume->origin.position == point->end.position)
        return refuse(resume, resume->origin, err);
    if (!send_queue_rewind(queue, point->end, point->end))
        return RESUME_PENDING;
    resume->origin = resume->confirmed = point->end;
    place_input(resume);
    if (appends)
        say_appending(resume);
    else
        start_anew(resume);
    task_defer(queue->core, queue->wake);
    return RESUME_PENDING;
}

int resume_compare(struct resume *resume, struct error *err)
{
    struct send_queue *queue = resume->queue;
    const struct resume_point *point = &resume->point;
    int status = point->end.position < queue->next.position ? go_back(resume, err) : 0;
    if (status < 0)
        return status == -EAGAIN ? RESUME_PENDING : status;
    bool is_there = send_queue_skip_to(queue, point->end.position);
    /* A dataset of which something was left out has still been read to its end. */
    if (!is_there && send_queue_is_exhausted(queue) && queue->has_failed &&
        !(queue->input->tag != 0 && queue->input->must_abort)) {
        *err = queue->input->error;
        return error_code(err);
    }
    if (is_there ? !mark_equal(queue->next, point->end) : send_queue_is_exhausted(queue))
        return on_difference(resume, err);
    /* The broker may still turn the sender away, and what was read from a pipe would be lost. */
    if (!is_there || point->has_ended || queue->input->is_repeatable)
        send_queue_read(queue);
    if (!is_there)
        return RESUME_PENDING;
    if (resume->persists)
        resume->confirmed = point->end;
    if (!point->has_ended)
        return RESUME_GO_ON;
    if (queue->held_bytes > 0 || queue->has_failed)
        return refuse(resume, resume->has_sent ? point->end : resume->origin, err);
    return send_queue_is_exhausted(queue) ? RESUME_ALL_THERE : RESUME_PENDING;
}

int resume_note_reading(struct resume *resume, struct error *err)
{
    const struct pipe_history *history = &resume->queue->input->history;
    struct pipe_note *note = &resume->note;
    const struct id id = resume->has_sent ? resume->point.stream : (struct id){ 0 };
    if (note->state == PIPE_READING && id_equal(note->stream_id, id))
        return 0;
    *note = (struct pipe_note){ .state = PIPE_READING, .stream_id = id, .pipe = history->pipe };
    text_format(note->stream, sizeof(note->stream), "%s", resume->conf->pipeline.stream);
    return pipe_history_save(history, note, err);
}

void resume_note_exit(struct resume *resume, bool has_finished)
{
    const struct send_queue *queue = resume->queue;
    const struct pipe_history *history = &queue->input->history;
    struct pipe_note *note = &resume->note;
    struct error err;
    if (note->state != PIPE_READING || queue->held_bytes > 0 || queue->input->holds_partial ||
        queue->ends_in_gap || resume->confirmed.position < queue->next.position)
        return;
    note->state = has_finished ? PIPE_UNKNOWN : PIPE_STOPPED;
    note->position = queue->next.position;
    if (pipe_history_save(history, resume->has_sent ? note : &history->found, &err) < 0)
        diag_warning("%s", err.text);
}
