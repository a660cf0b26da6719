/* What both I/O engines do with the result of one system call, which may move too few bytes. */
#pragma once

#include "reactor/disk.h"

/* `moved` is a byte count or -errno. Returns true when `io` is over and has its result. */
static inline bool transfer_advance(struct disk_io *io, int64_t moved)
{
    /* A sync that failed is never tried again: it may succeed although the data is gone. */
    if (io->verb == DISK_SYNC) {
        io->result = (int)moved;
        return true;
    }
    /* Some kernels let EAGAIN out of io_uring when the device's queue is full. */
    if (moved == -EINTR || moved == -EAGAIN)
        return false;
    if (moved <= 0) {
        io->result = moved < 0 ? (int)moved : io->verb == DISK_READ ? -ENODATA : -ENOSPC;
        return true;
    }
    io->offset += (uint64_t)moved;
    for (; io->part_count > 0 && (size_t)moved >= io->parts[0].iov_len; io->part_count--) {
        moved -= (int64_t)io->parts[0].iov_len;
        for (unsigned i = 1; i < io->part_count; i++)
            io->parts[i - 1] = io->parts[i];
    }
    /* Only a file's end stops a read within a block, and O_DIRECT could not go on from there. */
    bool ragged = io->verb == DISK_READ && io->offset % BLOCK_BYTES != 0;
    io->result = ragged ? -ENODATA : 0;
    if (io->part_count == 0 || ragged)
        return true;
    io->parts[0].iov_base = (char *)io->parts[0].iov_base + moved;
    io->parts[0].iov_len -= (size_t)moved;
    return false;
}
