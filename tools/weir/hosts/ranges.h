/* This expands names as schedulers abbreviate them, such as "node[01-03,07]". */
#pragma once

#include "base/error.h"

typedef int ranges_visit_fn(const char *name, void *context, struct error *err);

/* The length of the first word, which a comma between brackets does not end. */
size_t ranges_word_length(const char *text, const char *separators);
/* Visits each name in order, until a visit fails. Brackets around an address stay as they are. */
int ranges_expand(const char *word, ranges_visit_fn *visit, void *context, struct error *err);
