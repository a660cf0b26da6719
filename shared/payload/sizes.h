/* The lengths of generated messages, by sender.size_distribution. */
#pragma once

#include "conf/conf.h"

struct sizes {
    enum size_distribution distribution;
    uint32_t min;
    uint32_t median;
    uint32_t max;
};

struct sizes sizes_of(const struct conf *conf);
/* Takes 64 random bits. */
uint32_t sizes_draw(const struct sizes *sizes, uint64_t bits);
