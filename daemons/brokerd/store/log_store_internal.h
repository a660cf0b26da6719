/* The log store's state, for the files that make it up. */
#pragma once

#include "brokerd/store/folder_choice.h"
#include "brokerd/store/retention.h"
#include "brokerd/store/total_retention.h"

struct log_store {
    struct store store;
    struct folder_choice choice;
    bool must_choose_again; /* for the sender that has come, if the stream is still new */
    struct log *log;
    struct broker_conf conf; /* the log's, which its helpers read */
    struct retention retention;
    unsigned patterns_seen;
    struct total_retention total;
    struct log_memo *memo; /* until the log starts to load */
    const char *lack;      /* what it was last said to wait for, or NULL */
    uint64_t ending;       /* the change that records the stream's end */

    /* Of the open input, or the open copy. */
    bool has_input;
    uint64_t charged_bytes;
    uint64_t opening;        /* in a cluster, the change that describes it */
    uint64_t finish;         /* the change that records its end, or 0 */
    struct span told_damage; /* to its sender */
};

static inline struct log_store *self_of(const struct store *store)
{
    return OWNER_OF(store, struct log_store, store);
}

static inline struct log *log_of(const struct store *store)
{
    return self_of(store)->log;
}

void log_store_update_status(struct store *store);
/* Gives a stream the cursors that patterns call for, and then applies retention. */
void log_store_keep_house(struct store *store);
