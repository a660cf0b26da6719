/* Prints the bytes per second that a GPU copies to or from a pinned pool, with its queue kept full.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "gpu/gpu.h"
#include "reactor/mapping.h"

#define PIECE_BYTES (4 * MIB)
#define POOL_BYTES (32 * MIB)

static int copy(uint8_t *host, uintptr_t device, bool is_to_gpu, uint64_t total_bytes)
{
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < total_bytes; done += PIECE_BYTES) {
        uint64_t at = done % POOL_BYTES;
        result = is_to_gpu ? cuda.cuMemcpyHtoDAsync_v2(device + at, host + at, PIECE_BYTES, NULL)
                           : cuda.cuMemcpyDtoHAsync_v2(host + at, device + at, PIECE_BYTES, NULL);
    }
    return result != 0 ? result : cuda.cuStreamSynchronize(NULL);
}

int main(int argc, char *argv[])
{
    const struct gpu *gpu = NULL;
    struct region pool;
    uintptr_t device = 0;
    uint64_t total_bytes = 0;
    struct error err = { -EINVAL, "usage: bench_gpu_copy GPU from|to TOTAL_SIZE" };
    if (argc != 4 || parse_size(argv[3], &total_bytes, &err) < 0 ||
        gpu_open(&gpu, (int)strtol(argv[1], NULL, 10), &err) < 0 ||
        mapping_create(&pool, POOL_BYTES, SHARING_NONE, -1, &err) < 0 ||
        gpu_pin(gpu, &pool, &err) < 0 || gpu_enter(gpu, &err) < 0 ||
        cuda_check(cuda.cuMemAlloc_v2(&device, POOL_BYTES), "allocate", &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    total_bytes = align_up(total_bytes, PIECE_BYTES);

    uint64_t start_ns = clock_now_ns();
    int result = copy(pool.base, device, strcmp(argv[2], "to") == 0, total_bytes);
    if (cuda_check(result, "copy", &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    printf("%.0f\n", (double)total_bytes / clock_seconds(clock_now_ns() - start_ns));
    return EXIT_SUCCESS;
}
