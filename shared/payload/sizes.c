#include "payload/sizes.h"

#include <math.h>

#define AUTO_MEDIAN_DIVISOR 8
#define SIGMAS_TO_MAX 3

struct sizes sizes_of(const struct conf *conf)
{
    const struct sender_conf *sender = &conf->sender;
    uint64_t max = conf->sender_to_broker.message_size;
    uint64_t median = sender->size_distribution == SIZES_FIXED     ? max
                      : sender->size_distribution == SIZES_UNIFORM ? (sender->size_min + max) / 2
                      : sender->size_median != 0
                          ? sender->size_median
                          : max_u64(sender->size_min, max / AUTO_MEDIAN_DIVISOR);
    return (struct sizes){ sender->size_distribution, (uint32_t)sender->size_min, (uint32_t)median,
                           (uint32_t)max };
}

/* By the Box-Muller transform. */
static double normal(uint64_t bits)
{
    double first = ((double)(bits >> 32) + 1) / 0x1p32;
    double second = (double)(bits & UINT32_MAX) / 0x1p32;
    return sqrt(-2 * log(first)) * cos(2 * M_PI * second);
}

uint32_t sizes_draw(const struct sizes *sizes, uint64_t bits)
{
    if (sizes->distribution == SIZES_UNIFORM)
        return sizes->min + (uint32_t)(bits % (sizes->max - sizes->min + 1));
    double sigma = log((double)sizes->max / sizes->median) / SIGMAS_TO_MAX;
    return (uint32_t)fmin(sizes->max,
                          fmax(sizes->min, round(sizes->median * exp(sigma * normal(bits)))));
}
