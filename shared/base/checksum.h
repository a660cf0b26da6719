/* CRC32C, as in iSCSI and ext4. Start from 0, and pass a result back in to go on from it. */
#pragma once

#include <isa-l/crc.h>

#include "base/util.h"

static inline uint32_t checksum_extend(uint32_t checksum, const void *data, uint64_t bytes)
{
    ASSERT(bytes <= INT32_MAX);
    return ~crc32_iscsi((unsigned char *)data, (int)bytes, ~checksum);
}

/* The checksum of two runs of bytes, from each one's own and the factor of the second's length. */
uint32_t checksum_join(uint32_t first, uint32_t second, uint32_t factor);
uint32_t checksum_factor(uint64_t bytes);
