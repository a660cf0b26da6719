/* The types of a reduction's elements, and the ways to combine two. */
#pragma once

#include "base/util.h"

/* clang-format off */
#define INTEGER_TYPES(X)                                                                  \
    X(INT8, int8_t) X(UINT8, uint8_t) X(INT16, int16_t) X(UINT16, uint16_t)               \
    X(INT32, int32_t) X(UINT32, uint32_t) X(INT64, int64_t) X(UINT64, uint64_t)
#define REAL_TYPES(X) X(FLOAT, float) X(DOUBLE, double)
/* clang-format on */

#define X(name, type) ELEMENT_##name,
enum element {
    INTEGER_TYPES(X) REAL_TYPES(X) ELEMENT_COUNT
};
#undef X

/* Sums and products of integers wrap. Logical ones give 0 or 1. */
enum combiner {
    COMBINE_SUM,
    COMBINE_PRODUCT,
    COMBINE_MIN,
    COMBINE_MAX,
    COMBINE_LOGICAL_AND,
    COMBINE_LOGICAL_OR,
    COMBINE_LOGICAL_XOR,
    COMBINE_BITWISE_AND, /* these three are for integers only */
    COMBINE_BITWISE_OR,
    COMBINE_BITWISE_XOR,
    COMBINER_COUNT,
};

struct reduction {
    enum element element;
    enum combiner combiner;
};

size_t element_bytes(enum element element);

static inline bool reduction_is_valid(struct reduction reduction)
{
    return reduction.element < ELEMENT_FLOAT || reduction.combiner < COMBINE_BITWISE_AND;
}

/* Combines each element of `more` into that of `total`. */
void reduction_apply(struct reduction reduction, void *total, const void *more, uint64_t count);
