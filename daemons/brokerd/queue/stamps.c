#include "brokerd/queue/stamps.h"

#include <stdlib.h>

#include "daemon/allocate.h"

#define FEWEST_STAMPS 1024
#define WINDOWS_KEPT 16

static struct stamp *stamp_at(const struct stamps *stamps, uint64_t index)
{
    return &stamps->ring[index & (stamps->capacity - 1)];
}

void stamps_init(struct stamps *stamps, uint32_t window)
{
    *stamps = (struct stamps){ .capacity = FEWEST_STAMPS };
    while (stamps->capacity < (uint64_t)WINDOWS_KEPT * window)
        stamps->capacity *= 2;
    stamps->ring = allocate(stamps->capacity, sizeof(struct stamp));
}

void stamps_destroy(struct stamps *stamps)
{
    free(stamps->ring);
}

void stamps_add(struct stamps *stamps, struct stamp stamp)
{
    while (stamps->end > stamps->first &&
           stamp_at(stamps, stamps->end - 1)->position >= stamp.position)
        stamps->end--;
    stamps->first += stamps->end - stamps->first == stamps->capacity;
    *stamp_at(stamps, stamps->end++) = stamp;
}

const struct stamp *stamps_find(const struct stamps *stamps, uint64_t position)
{
    uint64_t low = stamps->first;
    for (uint64_t high = stamps->end; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (stamp_at(stamps, middle)->position <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low > stamps->first ? stamp_at(stamps, low - 1) : NULL;
}
