/*
 * The inventory knows every stored stream, in memory or not: what it takes of its log folder, when
 * it must next be loaded, and how it was left. So nothing has to load every stream to learn that.
 * All cores share it. A call about one stream costs the logarithm of their number, and does nothing
 * for a name that it does not know.
 */
#pragma once

#include "brokerd/common/context.h"
#include "brokerd/store/removals.h"
#include "brokerd/store/usage.h"
#include "store/log.h"

struct inventory *inventory_create(void);
void inventory_destroy(struct inventory *inventory);

/* Adds a stream that was found at the start, to be visited at once. Until the last call has come,
 * and all of a folder's streams have been visited, none of them is removed. */
void inventory_add_found(struct inventory *inventory, const char *name, unsigned folder);
void inventory_end_finding(struct inventory *inventory);

/* Says, once, what the log holds, when every stream that was found has been visited. */
void inventory_announce(struct inventory *inventory);

/* A stream is being loaded. Returns its memo, or NULL. */
struct log_memo *inventory_check_out(struct inventory *inventory, const char *name);
/* Adds a stream that is loaded, or brings it up to date. Returns whether maintenance has work. */
bool inventory_note(const struct broker_context *broker, const char *name,
                    const struct standing *standing);
/* For one that could not be loaded. What it was known to take still counts. */
void inventory_note_fault(struct inventory *inventory, const char *name);
void inventory_forget(struct inventory *inventory, const char *name);
/* It has left memory, and wants a visit at that time, or FOREVER. This takes over the memo. */
void inventory_check_in(struct inventory *inventory, const char *name, struct log_memo *memo,
                        uint64_t due_ns);

/* A summary is the answer to an operator's REQUEST_STAT, and lasts until the stream is loaded. */
void inventory_put_summary(struct inventory *inventory, const char *name, const void *frames,
                           size_t bytes);
void inventory_read_summary(struct inventory *inventory, const char *name,
                            void (*read)(const void *frames, size_t bytes, void *context),
                            void *context);

struct visit {
    char name[NAME_BYTES];
    uint64_t due_ns; /* FOREVER if there is none */
    bool is_first;
};

/* Takes the earliest visit if it is due, and else only tells when it will be. */
struct visit inventory_take_visit(struct inventory *inventory, uint64_t now_ns);
void inventory_put_off(struct inventory *inventory, const char *name, uint64_t due_ns);
/* Makes a visit due for every stream that is not in memory. None is removed until then. */
void inventory_visit_all(struct inventory *inventory);

/*
 * Picks the streams that have to go for each folder to be within broker.retention.total_bytes, and
 * makes their visits due. It warns, now and then, of a folder that stays over.
 */
void inventory_enforce_total(const struct broker_context *broker);
/* Says what keeps a folder over that limit. Returns false if nothing does. */
bool inventory_explain_excess(const struct broker_context *broker, unsigned folder, char *text,
                              size_t size);
/* Whether a stream was picked, and still has to go. */
bool inventory_is_leaving(const struct broker_context *broker, const char *name);

void inventory_add_removal(struct inventory *inventory, const struct removal *removal);
bool inventory_find_removal(struct inventory *inventory, const char *name, struct removal *removal);
void inventory_forget_removal(struct inventory *inventory, const char *name);
