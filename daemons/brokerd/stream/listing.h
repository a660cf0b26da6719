/* Answers an operator who asks for the names of all streams. */
#pragma once

#include "brokerd/stream/request.h"

request_step_fn listing_step;
