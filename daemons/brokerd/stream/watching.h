/* This answers the requests about patterns: to watch one, and to list or drop those that are kept.
 */
#pragma once

#include "brokerd/stream/request.h"

request_step_fn watching_step;
