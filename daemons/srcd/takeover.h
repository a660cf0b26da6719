/* What a sender that has just started makes of a stream that may already hold messages. */
#pragma once

#include "hop/frames.h"
#include "payload/input.h"

/*
 * Finds where the input's first message belongs: at the stream's end, or where the stream's last
 * input began, if it may be that one. The caller must then compare the two.
 */
int takeover_choose(const struct conf *conf, const struct input *input, const struct place *place,
                    struct mark *origin, struct error *err);

/* Whether an input that is not the stream's last one may follow it. */
static inline bool takeover_may_append(const struct place *place)
{
    return !place->has_ended && (place->origin.state != INPUT_UNFINISHED ||
                                 place->origin.mark.position == place->end.position);
}

/* The error for an input that turns out not to be the one that the stream holds. */
int takeover_refuse(const struct input *input, const struct place *place, struct mark origin,
                    struct error *err);
