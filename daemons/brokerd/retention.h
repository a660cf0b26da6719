/* Applies retention to a stream's log, and says what it deletes and which cursor holds it back. */
#pragma once

#include "base/name.h"

struct stream;

struct retention {
    char holder[NAME_BYTES];         /* the cursor that was last named, while it holds back */
    char hold[3 * NAME_BYTES + 128]; /* that in words, or empty */
    bool has_told_sender;
};

/* For a stream whose log is loaded. */
void retention_pump(struct stream *stream);
