/*
 * The exchange that starts each sender's link. The broker says where the stream stands, and the
 * sender answers with the input that goes on from there.
 */
#pragma once

#include "brokerd/store/store.h"

/* Sends FRAME_RESUME, and notes in `input` the id that the sender was told. */
int handshake_offer(struct log_input *input, struct store *store, struct link *link,
                    struct error *err);
/* Checks the sender's FRAME_BEGIN, and fills in the rest of `input`. */
int handshake_accept(struct log_input *input, const struct store_status *status,
                     const struct link *link, const struct frame *frame, struct error *err);
