/* This file finds what a reader must know before believing a comparison. */
#pragma once

#include "weir/compare/side.h"

/* [{ "name", "a", "b" }], for each fact that both sides record and that differs. */
json_t *caveats_differences(const struct side *a, const struct side *b);
/* Sentences. */
json_t *caveats_warnings(const struct side *a, const struct side *b);
