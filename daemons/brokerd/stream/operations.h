/* What an operator can do to one stream: look at it, end, abort or delete it, and so on. */
#pragma once

#include "brokerd/stream/request.h"

struct stream_parts;

/* For requests whose subject is a struct stream_parts. */
request_step_fn operations_step;

/* For a stream that is leaving memory: gives the inventory its status, for those who list it. */
void operations_leave_summary(struct stream_parts *parts);
/* For a stream that another broker serves now. Those that have changed nothing are told `why`. */
void operations_send_away(struct requests *requests, const struct error *why);
