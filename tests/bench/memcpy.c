/* Prints the bytes per second that one core copies from one pool to another, a piece at a time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "reactor/mapping.h"

#define PIECE_BYTES MIB

int main(int argc, char *argv[])
{
    struct region from;
    struct region to;
    uint64_t pool_bytes = 0;
    uint64_t total_bytes = 0;
    struct error err = { -EINVAL, "usage: bench_memcpy POOL_SIZE TOTAL_SIZE" };
    if (argc != 3 || parse_size(argv[1], &pool_bytes, &err) < 0 ||
        parse_size(argv[2], &total_bytes, &err) < 0 || pool_bytes < PIECE_BYTES ||
        mapping_create(&from, pool_bytes, SHARING_NONE, -1, &err) < 0 ||
        mapping_create(&to, pool_bytes, SHARING_NONE, -1, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    memset(from.base, 1, pool_bytes);
    memset(to.base, 0, pool_bytes);

    uint64_t start_ns = clock_now_ns();
    for (uint64_t piece = 0; piece < total_bytes / PIECE_BYTES; piece++) {
        uint64_t at = piece % (pool_bytes / PIECE_BYTES) * PIECE_BYTES;
        memcpy(to.base + at, from.base + at, PIECE_BYTES);
    }
    printf("%.0f\n", (double)total_bytes / clock_seconds(clock_now_ns() - start_ns));
    return to.base[0] == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
