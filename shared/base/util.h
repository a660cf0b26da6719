/* Small things that every file needs: assertions, arithmetic and sizes. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Wire and disk structures are little-endian and are copied as they lie in memory."
#endif

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define FOREVER UINT64_MAX

/* The unit of direct I/O. Buffers start on it, and so does every write to the log. */
#define BLOCK_BYTES ((uint64_t)4096)

#define EXIT_USAGE 2
#define EXIT_INCOMPLETE 3 /* all that there is was written out, and it has a gap or an abort */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define OWNER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, rest_at) __attribute__((format(printf, format_at, rest_at)))

/* For our own mistakes only, and on in every build. Outside input never reaches one unchecked. */
#define ASSERT(condition) \
    (__builtin_expect(!!(condition), 1) ? (void)0 : assert_failed(#condition, __FILE__, __LINE__))

_Noreturn void assert_failed(const char *condition, const char *file, int line);

/* Like snprintf, for text that may be cut short without harm. Returns `out`. */
char *text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);
void text_append(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* The ending of a noun that follows this count. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Of the byte order mark that some editors put at the start of a file; 0 if there is none. */
size_t text_mark_bytes(const char *text);

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t align_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

/* Whether [offset, offset + bytes) lies within [0, total), without overflow. */
static inline bool range_fits(uint64_t offset, uint64_t bytes, uint64_t total)
{
    return offset <= total && bytes <= total - offset;
}
