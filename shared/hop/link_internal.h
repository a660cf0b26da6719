/* The parts of a link call each other through this header. */
#pragma once

#include "hop/link.h"

/* link.c */
void link_move(struct link *link, enum link_state next);
void link_on_connected(struct link *link);
/* The hello has passed, and any key is proved. */
void link_on_introduced(struct link *link);
void link_on_welcome(struct link *link, const struct welcome *welcome);
void link_on_trouble(struct link *link, const struct error *cause);
void link_on_rail_down(struct link *link);

/* link_handshake.c. A channel that joins proves the key in its greeting, and a rail is answered. */
void link_on_identified(struct channel *channel, uid_t user);
int link_on_handshake(struct link *link, const struct frame *frame, struct error *err);
/* Returns false when memory has run out. */
bool link_sign_greeting(const struct link *link, struct greeting *greeting);
bool link_trusts_greeting(const struct link *link, const struct greeting *greeting);
void link_prove_rail(struct rail *rail);
int link_on_addresses(struct link *link, const struct frame *frame, struct error *err);
int link_on_rail_proof(struct rail *rail, const struct frame *frame, struct error *err);

/* link_frames.c */
void link_flush(struct task *task);
void link_on_message(struct channel *channel, const uint8_t *data, size_t bytes);
/* Sends one frame in a message of its own, if the channel has room. */
void link_send_on(struct lane *lane, enum frame_type type, const void *body, size_t bytes);

/* link_pulls.c */
void link_resume(struct task *task);
void link_on_pulled(struct channel *channel, struct pull *done);

/* link_tally.c */
void link_note_untold(struct link *link, uint64_t bytes);
void link_write_tally(struct link *link, struct frame_writer *writer);
int link_on_tally(struct link *link, const struct frame *frame, struct error *err);

static inline struct lane *lane_of(const struct channel *channel)
{
    return channel->owner;
}
