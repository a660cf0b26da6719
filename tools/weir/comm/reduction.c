#include "weir/comm/reduction.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */

#define CASE(combiner, type, expression)             \
    case combiner:                                   \
        for (uint64_t i = 0; i < count; i++) {       \
            const type a = ((type *)total)[i];       \
            const type b = ((const type *)more)[i];  \
            ((type *)total)[i] = (type)(expression); \
        }                                            \
        break;

/* `wide` is the type to compute in, where integers must not overflow. */
#define COMMON_CASES(type, wide)                      \
    CASE(COMBINE_SUM, type, (wide)a + (wide)b)        \
    CASE(COMBINE_PRODUCT, type, (wide)a *(wide)b)     \
    CASE(COMBINE_MIN, type, b < a ? b : a)            \
    CASE(COMBINE_MAX, type, b > a ? b : a)            \
    CASE(COMBINE_LOGICAL_AND, type, a != 0 && b != 0) \
    CASE(COMBINE_LOGICAL_OR, type, a != 0 || b != 0)  \
    CASE(COMBINE_LOGICAL_XOR, type, (a != 0) != (b != 0))

#define BITWISE_CASES(type)               \
    CASE(COMBINE_BITWISE_AND, type, a &b) \
    CASE(COMBINE_BITWISE_OR, type, a | b) \
    CASE(COMBINE_BITWISE_XOR, type, a ^ b)

#define DEFINE(name, cases)                                                         \
    static void apply_##name(enum combiner combiner, void *total, const void *more, \
                             uint64_t count)                                        \
    {                                                                               \
        switch (combiner) {                                                         \
        default:                                                                    \
            ASSERT(false);                                                          \
            break;                                                                  \
            cases                                                                   \
        }                                                                           \
    }

#define DEFINE_INTEGER(name, type) DEFINE(name, COMMON_CASES(type, uint64_t) BITWISE_CASES(type))
#define DEFINE_REAL(name, type) DEFINE(name, COMMON_CASES(type, type))

INTEGER_TYPES(DEFINE_INTEGER)
REAL_TYPES(DEFINE_REAL)

/* NOLINTEND(bugprone-macro-parentheses) */

#define X(name, type) { sizeof(type), apply_##name },
static const struct {
    size_t bytes;
    void (*apply)(enum combiner combiner, void *total, const void *more, uint64_t count);
} elements[ELEMENT_COUNT] = { INTEGER_TYPES(X) REAL_TYPES(X) };
#undef X

size_t element_bytes(enum element element)
{
    return elements[element].bytes;
}

void reduction_apply(struct reduction reduction, void *total, const void *more, uint64_t count)
{
    elements[reduction.element].apply(reduction.combiner, total, more, count);
}
