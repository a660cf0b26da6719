/* A new sender decides here where its input belongs in a stream that may already hold messages. */
#pragma once

#include "hop/frames.h"
#include "payload/input.h"

struct takeover {
    const struct conf *conf;
    const struct input *input;
    const struct resume_point *point;
    const struct abort_reason *abort; /* that came with the resume point */
};

/*
 * Finds where the input's first message belongs: at the stream's end, or where the stream's last
 * input began, if it may be that one. The caller must then compare the two. Returns an enum
 * succession.
 */
int takeover_choose(const struct takeover *takeover, struct mark *origin, struct error *err);

/* Whether an input that is not the stream's last one may follow it. */
static inline bool takeover_may_append(const struct resume_point *point)
{
    return !point->has_ended && (point->origin.state != INPUT_UNFINISHED ||
                                 point->origin.mark.position == point->end.position);
}

/* The error for an input that turns out not to be the one that the stream holds. */
int takeover_refuse(const struct takeover *takeover, struct mark origin, struct error *err);
/* The error for a stream that was aborted, and that this sender cannot reopen. */
int takeover_refuse_aborted(const struct takeover *takeover, struct error *err);

/* Whether a pipe is known to stand at the start of a message, whatever the broker will say. */
bool takeover_knows_boundary(const struct conf *conf, const struct input *input);
