/* CRC32C, as in iSCSI and ext4. Start from 0, and pass a result back in to go on from it. */
#pragma once

#include <isa-l/crc.h>

#include "base/util.h"

static inline uint32_t checksum_extend(uint32_t checksum, const void *data, uint64_t bytes)
{
    ASSERT(bytes <= INT32_MAX);
    return ~crc32_iscsi((unsigned char *)data, (int)bytes, ~checksum);
}
