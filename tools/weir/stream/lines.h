/* This output prints a line of JSON for each message, with all but its payload. */
#pragma once

#include "payload/output.h"

int lines_open(struct output **out, struct core *core, struct error *err);
