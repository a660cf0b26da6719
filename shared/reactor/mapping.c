#include "reactor/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/units.h"
#include "host/memory.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* A range gets huge pages only where it is aligned to them. */
static uint8_t *reserve_aligned(uint64_t bytes)
{
    uint8_t *wide = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    uint64_t head = align_up((uintptr_t)wide, HUGE_PAGE_BYTES) - (uintptr_t)wide;
    if (head > 0)
        munmap(wide, head);
    munmap(wide + head + bytes, HUGE_PAGE_BYTES - head);
    return wide + head;
}

/* Once sealed, whoever is given the descriptor can neither resize the memory nor write to it. */
static int back_with_memfd(struct region *region)
{
    region->fd = memfd_create("weir-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (region->fd < 0 || ftruncate(region->fd, (off_t)region->bytes) < 0 ||
        mmap(region->base, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             region->fd, 0) == MAP_FAILED)
        return -1;
    return fcntl(region->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE);
}

int mapping_create(struct region *region, uint64_t bytes, bool shared, struct error *err)
{
    bytes = align_up(bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    if (bytes > host_memory_bytes())
        return error_set(err, -ENOMEM,
                         "a pool of %s does not fit in this host's %s of memory; lower "
                         "message_size, messages_per_batch or max_concurrent_batches",
                         format_size(bytes).text, format_size(host_memory_bytes()).text);
    *region = (struct region){ reserve_aligned(bytes), bytes, -1 };
    if (region->base == NULL || (shared && back_with_memfd(region) < 0)) {
        error_format_system(err, -errno, "cannot map a pool of %s", format_size(bytes).text);
        mapping_destroy(region);
        return error_code(err);
    }
    madvise(region->base, bytes, MADV_HUGEPAGE); /* a hint; small pages work too */
    madvise(region->base, bytes, MADV_DONTDUMP);
    return 0;
}

void mapping_destroy(struct region *region)
{
    if (region->base != NULL)
        munmap(region->base, region->bytes);
    if (region->fd >= 0)
        close(region->fd);
    *region = (struct region){ .fd = -1 };
}
