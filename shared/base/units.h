/* Counts, sizes and times as people write them: "8", "4MiB", "100 GB", "1.5s". */
#pragma once

#include "base/error.h"

int parse_count(const char *text, uint64_t *count, struct error *err);
/* Refuses a unit that may mean bits, such as "Mb". */
int parse_size(const char *text, uint64_t *bytes, struct error *err);
int parse_duration(const char *text, uint64_t *ns, struct error *err);
/* In bytes a second: a size with or without "/s", or bits as in "100Gbit/s". "Gb/s" is refused. */
int parse_rate(const char *text, uint64_t *bytes, struct error *err);

/* Returned by value, so that `format_size(n).text` can be an argument to printf. */
struct quantity {
    char text[32];
};

/* Rounded, for reading: "1.50 GiB", "12.3 ms". */
struct quantity format_size(uint64_t bytes);
struct quantity format_duration(uint64_t ns);
struct quantity format_rate(uint64_t bytes);

/* Exact, for parsing again: "1536MiB", "250ms". */
struct quantity format_exact_size(uint64_t bytes);
struct quantity format_exact_duration(uint64_t ns);
struct quantity format_exact_rate(uint64_t bytes);
