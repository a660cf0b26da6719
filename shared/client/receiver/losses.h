/* A receiver notes the gaps and the abort that it is told of, which leave its output incomplete. */
#pragma once

#include "hop/frames.h"

struct losses {
    const char *stream;
    uint64_t gap_count;
    struct gap first_gap;
    struct gap last_gap;
    struct abort_reason abort; /* for the end that this link offers */
};

/* For a FRAME_GAP or a FRAME_ABORT. A gap is reported at once, and once. */
int losses_on_frame(struct losses *losses, const struct frame *frame, struct error *err);
/* At the stream's end, once `bytes` are written out. Reports any, and gives ERROR_INCOMPLETE. */
int losses_report(const struct losses *losses, struct mark end, uint64_t bytes, struct error *err);
