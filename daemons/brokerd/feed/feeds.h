/* Runs a stream's feeds, one for each receiver, from its admission until its link has closed. */
#pragma once

#include "brokerd/feed/feed.h"

void feeds_init(struct feeds *feeds, struct queue *queue, const struct feed_events *events,
                void *owner);
int feeds_add(struct feeds *feeds, struct link *link, struct error *err);
void feeds_pump(struct feeds *feeds);

/* The one of that name which still has its link, or NULL. */
const struct feed *feeds_find(const struct feeds *feeds, const char *name);
/* Fills in all that it says of receivers. */
void feeds_describe(const struct feeds *feeds, struct store_peers *peers);
/* Whether the sender may have its first credit, if `served_count` others count as receivers. */
bool feeds_are_ready(const struct feeds *feeds, uint32_t served_count);
/* For a stream that is idle: as pool_rest(), for their readers, which also close their files. */
bool feeds_rest(struct feeds *feeds);
bool feeds_have_open_link(const struct feeds *feeds);

void feeds_tell(const struct feeds *feeds, const char *news);
/* Has those that have started connect again. Returns whether none is left. */
bool feeds_ask_to_rejoin(struct feeds *feeds, const char *why);
/* The same for those that pull from a sender which has gone. */
void feeds_on_sender_lost(struct feeds *feeds);
/* Sends all away. Returns whether none is left. */
bool feeds_send_away(struct feeds *feeds, const struct error *why);
