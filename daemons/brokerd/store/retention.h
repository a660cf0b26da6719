/* Applies retention to a stream's log, and says what it deletes and which cursor holds it back. */
#pragma once

#include "brokerd/store/store.h"

struct retention {
    char holder[NAME_BYTES]; /* the cursor that was last named, while it holds back */
    bool has_told_sender;
};

/* For a log that is loaded. It keeps `store->hold` up to date. */
void retention_pump(struct retention *retention, struct store *store, struct log *log);
