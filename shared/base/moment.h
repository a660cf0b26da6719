/* A moment is a time as people write it: in ISO 8601, or as an age such as "-10min". */
#pragma once

#include "base/error.h"

struct moment {
    enum moment_kind {
        MOMENT_NONE,
        MOMENT_UNIX,
        MOMENT_AGE,
    } kind;
    uint64_t ns;
};

/*
 * A time without a zone is this host's local time. One that the clocks skip or repeat there gives
 * -EDOM, and a guess. Text that does not even look like a moment gives -ENOMSG.
 */
int moment_parse(const char *text, struct moment *moment, struct error *err);

/* In Unix time, which is at least 1; or 0 for none. */
static inline uint64_t moment_unix_ns(struct moment moment, uint64_t now_ns)
{
    uint64_t ns = moment.kind == MOMENT_AGE ? now_ns - min_u64(now_ns, moment.ns) : moment.ns;
    return moment.kind == MOMENT_NONE ? 0 : max_u64(ns, 1);
}

/* Returned by value, for messages. */
struct time_text {
    char text[40];
};

/* "2024-05-01T12:00:00.250000000Z", and the same without the fraction. */
struct time_text format_time(uint64_t unix_ns);
struct time_text format_time_to_second(uint64_t unix_ns);
