/* What an operator can do to one stream: look at it, end, abort or delete it, and so on. */
#pragma once

#include "brokerd/stream/request.h"

/* For requests whose subject is a struct stream_parts. */
request_step_fn operations_step;
