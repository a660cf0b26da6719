#include "payload/dataset/holes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Joins the runs that less than `hole_min` divides. Returns how many are left. */
static int join_runs(struct span *runs, int count, uint64_t hole_min)
{
    int last = 0;
    for (int i = 1; i < count; i++) {
        if (runs[i].first - runs[last].end < hole_min)
            runs[last].end = runs[i].end;
        else
            runs[++last] = runs[i];
    }
    return last + 1;
}

int holes_find_runs(int fd, struct span part, struct span runs[RUNS_MAX])
{
    uint64_t hole_min = BLOCK_BYTES;
    int count = 0;
    for (uint64_t at = part.first; at < part.end;) {
        off_t first = lseek(fd, (off_t)at, SEEK_DATA);
        off_t end = first < 0 ? -1 : lseek(fd, first, SEEK_HOLE);
        if (end < 0)
            return errno == ENXIO ? count : -errno;
        if ((uint64_t)first >= part.end)
            break;
        while (count == RUNS_MAX)
            count = join_runs(runs, count, hole_min *= 2);
        at = min_u64((uint64_t)end > (uint64_t)first ? (uint64_t)end : UINT64_MAX, part.end);
        runs[count++] = (struct span){ (uint64_t)first - part.first, at - part.first };
    }
    return count;
}

static int write_all(int fd, const uint8_t *data, uint64_t bytes, uint64_t offset)
{
    for (uint64_t done = 0; done < bytes;) {
        ssize_t written = pwrite(fd, data + done, bytes - done, (off_t)(offset + done));
        if (written < 0)
            return -errno;
        done += (uint64_t)written;
    }
    return 0;
}

int holes_write(int fd, const uint8_t *data, uint64_t bytes, uint64_t offset)
{
    static const uint8_t zeros[BLOCK_BYTES];
    uint64_t first = 0; /* of what has yet to be written */
    for (uint64_t at = 0, length = 0; at < bytes; at += length) {
        length = min_u64(bytes - at, BLOCK_BYTES - (offset + at) % BLOCK_BYTES);
        if (memcmp(data + at, zeros, length) != 0)
            continue;
        int status = write_all(fd, data + first, at - first, offset + first);
        if (status < 0)
            return status;
        first = at + length;
    }
    return first == bytes ? 1 : write_all(fd, data + first, bytes - first, offset + first);
}

int holes_copy(int from, int to)
{
    uint8_t data[128 * KIB];
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        ssize_t got = pread(from, data, sizeof(data), at);
        if (got <= 0)
            return got < 0 ? -errno : -ENODATA;
        int status = holes_write(to, data, (uint64_t)got, (uint64_t)at);
        if (status < 0)
            return status;
        at += got;
    }
    off_t size = errno == ENXIO ? lseek(from, 0, SEEK_END) : -1;
    return size < 0 || ftruncate(to, size) < 0 ? -errno : 0;
}
