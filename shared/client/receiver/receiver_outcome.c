/* At its end, a receiver says what its output holds, and gives its host the outcome. */
#include "base/diag.h"
#include "client/receiver/receiver_internal.h"

void receiver_fail(struct receiver *receiver, const struct error *why)
{
    struct error final = *why;
    if (receiver->is_leaving)
        return;
    diag_error("stream %s: %s", receiver->stream, why->text);
    receiver->failure = client_outcome(why);
    final.code = -ERROR_REFUSED;
    receiver_leave(receiver, &final);
}

void receiver_conclude(struct receiver *receiver)
{
    const struct mark end = receiver->inlet.offered;
    uint64_t bytes = receiver->delivery.delivered.bytes;
    struct drops drops = receiver->drops;
    char dropped[128] = "";
    drops_add(&drops, receiver->inlet.drops);
    if (drops.messages > 0)
        text_format(dropped, sizeof(dropped),
                    "; %" PRIu64 " messages (%" PRIu64 " bytes) were dropped", drops.messages,
                    drops.bytes);
    if (bookmark_mended_gaps(&receiver->delivery.delivered.bookmark) >= receiver->losses.gap_count)
        receiver->losses.gap_count = 0;
    bool is_whole = losses_report(&receiver->losses, end, bytes, &receiver->incomplete) == 0;
    if (is_whole && receiver_is_member(receiver))
        diag_info("stream %s: group %s has finished it at %s; this member got %" PRIu64
                  " bytes, in %" PRIu64 " message%s",
                  receiver->stream, receiver->hello.name,
                  format_mark(receiver->losses.group_end.end).text, bytes, receiver->message_count,
                  plural(receiver->message_count));
    else if (is_whole)
        diag_info("stream %s: %s at %s; %" PRIu64 " bytes, in %" PRIu64
                  " message%s, are delivered%s",
                  receiver->stream,
                  receiver->inlet.keeps_open ? "receiver.until is reached" : "it has ended",
                  format_mark(end).text, bytes, receiver->message_count,
                  plural(receiver->message_count), dropped);
    receiver_leave(receiver, NULL);
}

/* Whether no part of a failed output can be vouched for. */
static bool is_spoiled(const struct delivery *delivery)
{
    return delivery->error.code == -ESTALE ||
           (delivery->output->is_all_or_nothing && !delivery->has_closed);
}

static void report_whole_part(const struct receiver *receiver)
{
    const struct delivery *delivery = &receiver->delivery;
    const struct mark whole =
        delivery->output->has_reader ? delivery->delivered.mark : delivery->written.mark;
    if (receiver->is_pausing && receiver->failure.code == -ERROR_STOPPED)
        return;
    if (receiver->failure.code == -ERROR_CONFLICT || !delivery->has_begun || is_spoiled(delivery))
        return;
    if (receiver_is_member(receiver))
        diag_info("stream %s: the group gets back what this member has not finished",
                  receiver->stream);
    else
        diag_error("stream %s: the output is incomplete; it is whole only before %s",
                   receiver->stream, format_mark(whole).text);
}

static struct error settle_outcome(const struct receiver *receiver)
{
    const struct error *output_error = &receiver->delivery.error;
    if (receiver->failure.code != 0) {
        report_whole_part(receiver);
        return receiver->failure;
    }
    /* An archive that a gap has cut short is no further failure. */
    if (output_error->code == 0 ||
        (receiver->incomplete.code != 0 && output_error->code == -EBADMSG))
        return receiver->incomplete;
    diag_error("stream %s: %s", receiver->stream, output_error->text);
    struct error outcome = *output_error;
    outcome.code = -ERROR_REFUSED;
    return outcome;
}

/* The output keeps what it needs to resume until the broker has been told of the end. */
void receiver_finish(struct receiver *receiver)
{
    const struct client_host *host = &receiver->setup.host;
    if (receiver->failure.code == 0 && receiver->losses.abort.by == ABORTED_BY_NOBODY)
        delivery_end(&receiver->delivery);
    if (receiver->delivery.busy_count > 0)
        return;
    receiver_move(receiver, RECEIVER_DONE);
    const struct error outcome = settle_outcome(receiver);
    host->on_done(host->owner, &outcome);
}
