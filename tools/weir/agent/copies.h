/*
 * A cluster's broker counts the streams that it follows as it does those that it is the primary of.
 * A run's figures are those of the primaries, so this file tells the two apart.
 */
#pragma once

#include "base/json.h"
#include "stats/view.h"

/* Takes the streams that it only follows out of the counters and histograms that `stats` has. */
void copies_leave_out_followed(json_t *stats, const struct stats_file *file);
/* { STREAM: { "bytes_durable", "takeovers", and on a primary "in_sync" } } */
json_t *copies_to_json(const struct stats_file *file);
