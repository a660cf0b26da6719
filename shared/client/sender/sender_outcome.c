/* At its end, a sender says what has become of its input, and gives its host the outcome. */
#include "base/diag.h"
#include "client/sender/sender_internal.h"

static const char *confirmed_word(const struct resume *resume)
{
    return resume->persists ? "durable" : "delivered";
}

/* For an input that is all in the stream. Fails if the log has lost part of it since. */
static int report_success(const struct resume *resume, bool keeps_open, struct error *err)
{
    const char *stream = resume->conf->pipeline.stream;
    const char *input = resume->queue->input->name;
    const struct resume_point *point = &resume->point;
    const struct mark *end = &resume->queue->next;
    uint64_t bytes = end->offset - resume->origin.offset;
    if (point->damage.end > resume->origin.position && point->damage.first < end->position)
        return error_set(
            err, -EBADMSG,
            "the broker's log is damaged, and positions %" PRIu64 " to %" PRIu64
            " of this input are lost from it; keep %s, and restore the log, or run \"weir "
            "stream delete\" and send it anew",
            point->damage.first, point->damage.end - 1, input);
    if (point->has_expired && mark_equal(resume->origin, point->origin.mark))
        diag_warning("stream %s: all %" PRIu64 " bytes of %s have reached the broker%s, but "
                     "retention has deleted some of them since; \"weir stream stat\" shows what is "
                     "kept. To store it anew, run \"weir stream delete\" first",
                     stream, bytes, input, resume->pushed_position == 0 ? " before" : "");
    else if (point->has_ended && resume->pushed_position == 0)
        diag_info("stream %s: it has ended, and already holds all %" PRIu64 " bytes of %s; nothing "
                  "was sent",
                  stream, bytes, input);
    else
        diag_info("stream %s: all %" PRIu64 " bytes, in %" PRIu64 " message%s, are %s%s", stream,
                  bytes, end->position - resume->origin.position,
                  plural(end->position - resume->origin.position), confirmed_word(resume),
                  keeps_open && !point->has_ended ? "; the stream stays open" : "");
    return 0;
}

static void report_failure(const struct resume *resume, const struct error *failure)
{
    const struct send_queue *queue = resume->queue;
    uint64_t lost_bytes = queue->next.offset + queue->held_bytes - resume->confirmed.offset;
    char text[2 * ERROR_TEXT_BYTES];
    text_format(text, sizeof(text), "stream %s: %s", resume->conf->pipeline.stream, failure->text);
    if (resume->has_sent && failure->code != -EBADMSG)
        text_append(text, sizeof(text), "; only what came before %s is known to be %s",
                    format_mark(resume->confirmed).text, confirmed_word(resume));
    if (!queue->input->is_repeatable && lost_bytes > 0)
        text_append(text, sizeof(text), "; the %" PRIu64 " bytes read since cannot be read again",
                    lost_bytes);
    diag_error("%s", text);
}

void sender_conclude(struct sender *sender)
{
    if (sender->queue.has_failed) {
        sender->failure = sender->setup.input->error;
        error_format_prefix(&sender->failure, "it is aborted");
    } else {
        report_success(&sender->resume, sender->outlet.keeps_open, &sender->failure);
    }
    sender->is_concluded = sender->queue.has_failed || sender->failure.code == 0;
    if (sender->is_concluded)
        sender->resume.confirmed = sender->queue.next;
    counter_set(sender->counters, COUNTER_finished_at_ns, core_now(sender->core));
    sender_leave(sender, NULL);
}

void sender_finish(struct sender *sender)
{
    const struct client_host *host = &sender->setup.host;
    struct error outcome = { 0 };
    sender_move(sender, SENDER_DONE);
    resume_note_exit(&sender->resume, sender->failure.code == 0);
    if (sender->failure.code != 0) {
        report_failure(&sender->resume, &sender->failure);
        outcome = client_outcome(&sender->failure);
    }
    if (sender->queue.dropped_bytes > 0) {
        struct error dropped;
        error_format(&dropped, -ERROR_REFUSED,
                     "%" PRIu64 " bytes of partial messages were not sent",
                     sender->queue.dropped_bytes);
        diag_error("stream %s: %s", sender->stream, dropped.text);
        if (outcome.code == 0)
            outcome = dropped;
    }
    host->on_done(host->owner, &outcome);
}
