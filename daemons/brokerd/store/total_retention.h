/*
 * This is one stream's part in broker.retention.total_bytes. It tells the inventory what the stream
 * takes and what keeps it, and tells peers of a stream that has been removed.
 */
#pragma once

#include "brokerd/store/inventory.h"
#include "brokerd/store/store.h"

struct total_retention {
    struct standing noted;
    bool has_noted;
    struct removal removal; /* has a name while the stream is being removed */
};

enum keeper total_retention_keeper(const struct store *store, const struct log *log);

/* Once the log has loaded, and at the end of each turn from then on. */
void total_retention_on_loaded(struct total_retention *total, struct store *store,
                               const struct log *log);
void total_retention_follow(struct total_retention *total, const struct store *store,
                            const struct log *log, unsigned folder);

/* For a stream with no peer. Returns whether it is to be deleted now, and then says so. */
bool total_retention_begin_removal(struct total_retention *total, const struct store *store,
                                   const struct log *log);
