/*
 * A receiver notes the gaps, the abort and the parked messages that it is told of, which leave its
 * output incomplete.
 */
#pragma once

#include "hop/groups.h"

struct losses {
    const char *stream;
    uint64_t gap_count;
    struct gap first_gap;
    struct gap last_gap;
    struct abort_reason abort; /* for the end that this link offers */
    const char *group;         /* of a member, or NULL */
    struct group_end group_end;
};

/* For a FRAME_GAP, FRAME_ABORT or FRAME_GROUP_END. A gap is reported at once, and once. */
int losses_on_frame(struct losses *losses, const struct frame *frame, struct error *err);
/* At the stream's end, once `bytes` are written out. Reports any, and gives ERROR_INCOMPLETE. */
int losses_report(const struct losses *losses, struct mark end, uint64_t bytes, struct error *err);
