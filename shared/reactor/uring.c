#include "reactor/uring.h"

#include <liburing.h>
#include <stdlib.h>
#include <string.h>

#include "reactor/loop.h"
#include "reactor/transfer.h"

/* No more than this is ever in flight, so the completion ring cannot overflow. */
#define RING_ENTRIES 256
/* Submitting faults in and pins every page, which for more than this would hold the core up. */
#define INLINE_BYTES_MAX (8 * MIB)
/* The kernel's own limit is four for each CPU, and a disk that hangs would take them all. */
#define ISOLATED_WORKERS_MAX (32 * RING_ENTRIES)

struct uring {
    struct io_uring ring;
    struct core *core;
    ev_io watcher;
    struct task flush;
    struct list waiting;
    unsigned in_flight;
    bool has_workers;
    bool is_isolated;
};

static int refused(int code, struct error *err)
{
    return error_set(err, code,
                     "io_uring is not available (%s); allow it with the kernel.io_uring_disabled "
                     "sysctl or the container's seccomp profile, or use the \"threads\" engine",
                     strerror(-code));
}

int uring_probe(struct error *err)
{
    struct io_uring ring;
    int status = io_uring_queue_init(RING_ENTRIES, &ring, 0);
    if (status < 0)
        return refused(status, err);
    struct io_uring_probe *probe = io_uring_get_probe_ring(&ring);
    bool complete = probe != NULL && io_uring_opcode_supported(probe, IORING_OP_READV) &&
                    io_uring_opcode_supported(probe, IORING_OP_WRITEV) &&
                    io_uring_opcode_supported(probe, IORING_OP_FSYNC);
    io_uring_free_probe(probe);
    io_uring_queue_exit(&ring);
    return complete ? 0 : refused(-EOPNOTSUPP, err);
}

static void prepare(struct io_uring_sqe *sqe, struct disk_io *io)
{
    if (io->verb == DISK_SYNC)
        io_uring_prep_fsync(sqe, io->file, IORING_FSYNC_DATASYNC);
    else if (io->verb == DISK_READ)
        io_uring_prep_readv(sqe, io->file, io->parts, io->part_count, io->offset);
    else
        io_uring_prep_writev(sqe, io->file, io->parts, io->part_count, io->offset);
    if (io->is_durable)
        sqe->rw_flags = RWF_DSYNC;
    uint64_t bytes = 0;
    for (unsigned i = 0; i < io->part_count; i++)
        bytes += io->parts[i].iov_len;
    io_uring_sqe_set_flags(sqe, bytes > INLINE_BYTES_MAX ? IOSQE_ASYNC : 0);
    io_uring_sqe_set_data(sqe, io);
}

static void flush(struct task *task)
{
    struct uring *uring = OWNER_OF(task, struct uring, flush);
    LIST_EACH(io, &uring->waiting, struct disk_io, job.node) {
        if (uring->in_flight == RING_ENTRIES)
            break;
        struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);
        ASSERT(sqe != NULL);
        list_remove(&io->job.node);
        prepare(sqe, io);
        uring->in_flight++;
    }
    /* What the kernel has no room for now stays in the ring for the next turn. */
    int status = io_uring_submit(&uring->ring);
    ASSERT(status >= 0 || status == -EAGAIN || status == -EBUSY || status == -EINTR ||
           status == -ENOMEM);
    /* The kernel's workers, which do the syncs, exist once this thread has submitted. */
    if (!uring->has_workers)
        io_uring_register_iowq_aff(&uring->ring, sizeof(cpu_set_t), loop_helper_cpus(uring->core));
    if (!uring->has_workers && uring->is_isolated)
        io_uring_register_iowq_max_workers(&uring->ring, (unsigned[]){ ISOLATED_WORKERS_MAX, 0 });
    uring->has_workers = true;
    if (io_uring_sq_ready(&uring->ring) > 0)
        task_yield(uring->core, task);
}

void uring_submit(struct uring *uring, struct disk_io *io)
{
    list_append(&uring->waiting, &io->job.node);
    task_defer(uring->core, &uring->flush);
}

static void on_completions(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct uring *uring = OWNER_OF(watcher, struct uring, watcher);
    struct io_uring_cqe *cqe = NULL;
    while (io_uring_peek_cqe(&uring->ring, &cqe) == 0) {
        struct disk_io *io = io_uring_cqe_get_data(cqe);
        int moved = cqe->res;
        io_uring_cqe_seen(&uring->ring, cqe);
        uring->in_flight--;
        if (transfer_advance(io, moved))
            io->done(io);
        else
            uring_submit(uring, io);
    }
    if (!list_is_empty(&uring->waiting))
        task_defer(uring->core, &uring->flush);
}

int uring_create(struct uring **out, struct core *core, struct error *err)
{
    struct uring *uring = calloc(1, sizeof(*uring));
    if (uring == NULL)
        return error_no_memory(err);
    int status = io_uring_queue_init(RING_ENTRIES, &uring->ring, 0);
    if (status < 0) {
        free(uring);
        return refused(status, err);
    }
    uring->core = core;
    list_init(&uring->waiting);
    task_init(&uring->flush, flush);
    ev_io_init(&uring->watcher, on_completions, uring->ring.ring_fd, EV_READ);
    ev_io_start(loop_ev(core), &uring->watcher);
    *out = uring;
    return 0;
}

void uring_isolate(struct uring *uring)
{
    uring->is_isolated = true;
}

void uring_destroy(struct uring *uring)
{
    ASSERT(uring->in_flight == 0 && list_is_empty(&uring->waiting));
    ev_io_stop(loop_ev(uring->core), &uring->watcher);
    task_cancel(&uring->flush);
    io_uring_queue_exit(&uring->ring);
    free(uring);
}
