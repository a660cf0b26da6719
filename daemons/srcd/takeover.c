#include "srcd/takeover.h"

#include "base/diag.h"
#include "base/units.h"
#include "srcd/supply.h"

#define OTHER_STREAM "choose another pipeline.stream, or run \"weir stream delete\" first"

int takeover_refuse(const struct input *input, const struct place *place, struct mark origin,
                    struct error *err)
{
    const char *remedy =
        place->has_ended ? OTHER_STREAM : "send the same input to go on with it, or " OTHER_STREAM;
    if (origin.position == place->end.position)
        return error_set(err, -EEXIST, "it has ended at %s, and takes no more; %s",
                         format_mark(place->end).text, remedy);
    return error_set(err, -EEXIST, "%s is not the input that the broker holds at %s%s; %s",
                     input->name, format_span(origin, place->end).text,
                     place->has_ended ? ", where the stream has ended" : "", remedy);
}

/* Marks compare messages, so both inputs must have been cut alike. */
static int check_comparable(const struct conf *conf, const struct input *input,
                            const struct place *place, struct error *err)
{
    const struct origin *last = &place->origin;
    enum framing framing = conf->sender.framing;
    uint64_t held_bytes = input_bytes_between(last->framing, last->mark, place->end);
    /* A file in /proc has a size of 0 whatever it holds. */
    if (input->total_bytes != UINT64_MAX && input->total_bytes > 0 &&
        (input->total_bytes < held_bytes ||
         (last->state != INPUT_UNFINISHED && input->total_bytes > held_bytes)))
        return takeover_refuse(input, place, last->mark, err);
    if (framing_varies(framing) || conf->sender_to_broker.message_size == last->message_bytes ||
        held_bytes == 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "it was sent with a message_size of %s, and this sender has %s; use the same, "
                     "or " OTHER_STREAM,
                     format_exact_size(last->message_bytes).text,
                     format_exact_size(conf->sender_to_broker.message_size).text);
}

int takeover_choose(const struct conf *conf, const struct input *input, const struct place *place,
                    struct mark *origin, struct error *err)
{
    const struct origin *last = &place->origin;
    bool is_long_lived = last->keeps_open || conf->sender.on_eof == ON_EOF_KEEP_OPEN;
    *origin = place->end;
    if (framing_check(last, place->end, conf->sender.framing, err) < 0)
        return error_code(err);
    if (takeover_may_append(place)) {
        if (last->state == INPUT_UNHEARD && last->is_repeatable && input->is_repeatable &&
            check_comparable(conf, input, place, err) == 0)
            *origin = last->mark;
        return 0;
    }
    if (input->is_repeatable && (place->has_ended || last->is_repeatable || !is_long_lived)) {
        *origin = last->mark;
        return check_comparable(conf, input, place, err);
    }
    /* A comparison would use up the pipe's bytes, and they would be lost if it failed. */
    if (place->has_ended)
        return error_set(err, -EEXIST,
                         "it has ended at %s, and a pipe cannot be compared with it; " OTHER_STREAM,
                         format_mark(place->end).text);
    if (!is_long_lived)
        return error_set(err, -EEXIST,
                         "its last sender was cut short at %s, and a pipe cannot be compared with "
                         "what it sent; append with sender.on_eof = keep_open, or " OTHER_STREAM,
                         format_mark(place->end).text);
    diag_warning(
        "stream %s: its last sender was cut short, so whatever that one had read beyond %s "
        "is not in the stream; appending there%s",
        conf->pipeline.stream, format_mark(place->end).text,
        conf->sender.framing == FRAMING_BYTES
            ? ""
            : ". Unless the writer starts at a whole message, every message from there is cut in "
              "the wrong place");
    return 0;
}
