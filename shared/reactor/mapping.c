#include "reactor/mapping.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/memfd.h>
#include <linux/mempolicy.h>
#include <linux/mman.h> /* glibc before 2.35 lacks MADV_POPULATE_* */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/units.h"
#include "host/descriptors.h"
#include "host/memory.h"

#define HUGE_PAGE_BYTES (2 * MIB)
/* Reserved pages are all taken at once, which for more than this would hold the core up. */
#define RESERVED_BYTES_MAX GIB
#define NUMA_NODES_MAX 1024
#define ADVICE_COLLAPSE 25 /* MADV_COLLAPSE, of Linux 6.1, which older headers lack */

/* A range gets huge pages only where it is aligned to them. */
static uint8_t *reserve(uint64_t bytes)
{
    uint64_t slack = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    uint8_t *wide = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    if (slack == 0)
        return wide;
    uint64_t head = align_up((uintptr_t)wide, HUGE_PAGE_BYTES) - (uintptr_t)wide;
    if (head > 0)
        munmap(wide, head);
    munmap(wide + head + bytes, HUGE_PAGE_BYTES - head);
    return wide + head;
}

/* A hint; small pages work too. */
static void ask_for_huge_pages(const struct region *region)
{
    if (region->bytes >= HUGE_PAGE_BYTES)
        madvise(region->base, region->bytes, MADV_HUGEPAGE);
}

/* Over the region's reservation, if it has one. */
static bool map_file(struct region *region, int protection)
{
    void *base = mmap(region->base, region->bytes, protection,
                      MAP_SHARED | (region->base != NULL ? MAP_FIXED : 0), region->fd, 0);
    /* A failure may have unmapped the reservation, and another thread may own that range by now. */
    region->base = base != MAP_FAILED ? base : NULL;
    return base != MAP_FAILED;
}

/* Once sealed, whoever is given the descriptor can neither resize the memory nor write to it. */
static int back_with_memfd(struct region *region, enum sharing sharing, unsigned flags)
{
    region->fd = memfd_create("weir-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (region->fd < 0 || ftruncate(region->fd, (off_t)region->bytes) < 0 ||
        !map_file(region, PROT_READ | PROT_WRITE))
        return -1;
    if (sharing != SHARING_NEEDED)
        return 0;
    return fcntl(region->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE);
}

static void prefer_node(const struct region *region, int numa_node)
{
    const size_t bits = sizeof(long) * CHAR_BIT;
    unsigned long nodes[NUMA_NODES_MAX / (sizeof(long) * CHAR_BIT)] = { 0 };
    if (numa_node < 0 || numa_node >= NUMA_NODES_MAX)
        return;
    nodes[(size_t)numa_node / bits] = 1UL << (size_t)numa_node % bits;
    syscall(SYS_mbind, region->base, region->bytes, MPOL_PREFERRED, nodes, NUMA_NODES_MAX + 1, 0);
}

/* A container may see huge pages that it may not use. Touching one is SIGBUS; asking is not. */
static bool map_huge(struct region *region, uint64_t bytes, enum sharing sharing, int numa_node)
{
    bool shared = sharing == SHARING_NEEDED; /* the kernel cannot send from these pages anyway */
    bytes = align_up(bytes, HUGE_PAGE_BYTES);
    void *base = shared
                     ? NULL
                     : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | (int)MAP_HUGE_2MB, -1, 0);
    if (base == MAP_FAILED)
        return false;
    *region = (struct region){ base, bytes, -1, .is_huge = true };
    if (!shared || back_with_memfd(region, sharing, MFD_HUGETLB | MFD_HUGE_2MB) == 0) {
        prefer_node(region, numa_node);
        if (madvise(region->base, bytes, MADV_POPULATE_WRITE) == 0 || errno == EINVAL)
            return true;
    }
    mapping_destroy(region);
    return false;
}

static bool map_plain(struct region *region, uint64_t bytes, enum sharing sharing, int numa_node)
{
    bool needs_reservation = sharing == SHARING_NONE || bytes >= HUGE_PAGE_BYTES;
    *region = (struct region){ needs_reservation ? reserve(bytes) : NULL, bytes, .fd = -1 };
    if ((needs_reservation && region->base == NULL) ||
        (sharing != SHARING_NONE && back_with_memfd(region, sharing, 0) < 0))
        return false;
    prefer_node(region, numa_node);
    ask_for_huge_pages(region);
    return true;
}

/* The limit takes several files to read, so it is read again only before a refusal. */
static int check_fit(uint64_t bytes, struct error *err)
{
    static _Atomic uint64_t known_bytes;
    if (bytes <= atomic_load(&known_bytes))
        return 0;
    const struct memory_limit limit = host_memory_limit("");
    atomic_store(&known_bytes, limit.bytes);
    if (bytes <= limit.bytes)
        return 0;
    return error_set(err, -ERROR_TOO_LARGE,
                     "a pool of %s does not fit in this %s's %s of memory; lower message_size, "
                     "messages_per_batch or max_concurrent_batches",
                     format_size(bytes).text, limit.is_cgroups ? "cgroup" : "host",
                     format_size(limit.bytes).text);
}

int mapping_create(struct region *region, uint64_t bytes, enum sharing sharing, int numa_node,
                   struct error *err)
{
    bytes = align_up(bytes, (uint64_t)sysconf(_SC_PAGESIZE));
    if (check_fit(bytes, err) < 0)
        return error_code(err);
    if (sharing == SHARING_WANTED && host_descriptors_are_scarce())
        sharing = SHARING_NONE;
    if (!(bytes >= HUGE_PAGE_BYTES && bytes <= RESERVED_BYTES_MAX &&
          map_huge(region, bytes, sharing, numa_node)) &&
        !map_plain(region, bytes, sharing, numa_node)) {
        error_format_system(err, -errno, "cannot map a pool of %s", format_size(bytes).text);
        mapping_destroy(region);
        return error_code(err);
    }
    madvise(region->base, region->bytes, MADV_DONTDUMP);
    return 0;
}

uint64_t mapping_gather_pages(const struct region *region, uint64_t offset)
{
    if (region->fd < 0 || region->is_huge || !range_fits(offset, HUGE_PAGE_BYTES, region->bytes) ||
        madvise(region->base + offset, 1, MADV_POPULATE_READ) < 0)
        return 0;
    /* EAGAIN is for pages that are in use this moment. */
    bool may_go_on =
        madvise(region->base + offset, HUGE_PAGE_BYTES, ADVICE_COLLAPSE) == 0 || errno == EAGAIN;
    return may_go_on ? offset + HUGE_PAGE_BYTES : 0;
}

/* Only whole pages go, and a page may be larger than a block. */
void mapping_discard(const struct region *region, uint64_t offset, uint64_t bytes)
{
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t start = align_up(offset, page_bytes);
    uint64_t end = (offset + bytes) / page_bytes * page_bytes;
    if (!region->is_huge && start < end)
        madvise(region->base + start, end - start, region->fd >= 0 ? MADV_REMOVE : MADV_DONTNEED);
}

void mapping_destroy(struct region *region)
{
    if (region->pinner != NULL)
        region->pinner->unpin(region->pinner, region->base);
    if (region->base != NULL)
        munmap(region->base, region->bytes);
    if (region->fd >= 0)
        close(region->fd);
    *region = (struct region){ .fd = -1 };
}

static bool is_sealed(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 &&
           (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
}

/* Reserved pages hide their holes, and touching one that cannot be had is SIGBUS; asking is not. */
static bool map_to_read(struct region *region)
{
    struct stat status;
    struct statfs system;
    if (fstat(region->fd, &status) < 0 || fstatfs(region->fd, &system) < 0)
        return false;
    region->bytes = (uint64_t)status.st_size;
    region->is_huge = system.f_type == HUGETLBFS_MAGIC;
    if (region->bytes % (uint64_t)sysconf(_SC_PAGESIZE) != 0 ||
        region->bytes > (region->is_huge ? RESERVED_BYTES_MAX : host_memory_bytes()))
        return false;
    region->base =
        region->is_huge || region->bytes < HUGE_PAGE_BYTES ? NULL : reserve(region->bytes);
    if (!map_file(region, PROT_READ))
        return false;
    ask_for_huge_pages(region);
    madvise(region->base, region->bytes, MADV_DONTDUMP);
    return !region->is_huge || madvise(region->base, region->bytes, MADV_POPULATE_READ) == 0;
}

/* Without O_NONBLOCK, an owner with a lease on the file could make the open wait. */
bool mapping_open(struct region *region, int fd)
{
    char path[48];
    text_format(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    *region = (struct region){ .fd = -1, .is_foreign = true };
    if (is_sealed(fd) && (region->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0 &&
        map_to_read(region))
        return true;
    mapping_destroy(region);
    return false;
}

uint64_t mapping_next_hole(const struct region *region, uint64_t offset)
{
    off_t hole = lseek(region->fd, (off_t)offset, SEEK_HOLE);
    return hole < 0 ? offset : (uint64_t)hole;
}

static struct flock lock_on(short type, uint64_t offset, uint64_t bytes)
{
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = (off_t)bytes
    };
}

bool mapping_lock(const struct region *region, uint64_t offset, uint64_t bytes)
{
    struct flock lock = lock_on(F_RDLCK, offset, bytes);
    return fcntl(region->fd, F_OFD_SETLK, &lock) == 0;
}

/* If this fails, the owner only does without that buffer until the region is closed. */
void mapping_unlock(const struct region *region, uint64_t offset, uint64_t bytes)
{
    struct flock lock = lock_on(F_UNLCK, offset, bytes);
    fcntl(region->fd, F_OFD_SETLK, &lock);
}

bool mapping_is_locked(const struct region *region, uint64_t offset, uint64_t bytes)
{
    struct flock lock = lock_on(F_WRLCK, offset, bytes);
    return fcntl(region->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}
