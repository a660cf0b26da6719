#include "client/sender/resume.h"

#include "base/diag.h"
#include "client/sender/takeover.h"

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

/* The input differs from the stream's last, so it either follows that one or is refused. */
static int on_difference(struct resume *resume, struct error *err)
{
    struct send_queue *queue = resume->queue;
    const struct resume_point *point = &resume->point;
    if (resume->has_sent || !takeover_may_append(point) ||
        !mark_equal(resume->origin, point->origin.mark) || !queue->input->is_repeatable ||
        resume->origin.position == point->end.position)
        return refuse(resume, resume->origin, err);
    if (send_queue_rewind(queue, point->end, point->end)) {
        resume->origin = resume->confirmed = point->end;
        say_appending(resume);
        task_defer(queue->core, queue->wake);
    }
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
    if (!is_there && send_queue_is_exhausted(queue) && queue->has_failed) {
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
