#include "store/seek.h"

#include "store/scan.h"

#define GO_ON "to go on after them, set receiver.from = %" PRIu64

int log_check_kept(const struct log *log, uint64_t position, struct error *err)
{
    uint64_t first = log->superblock.first.position;
    if (position >= first)
        return 0;
    return error_set(err, -ESTALE,
                     "retention has deleted positions %" PRIu64 " to %" PRIu64 "; " GO_ON
                     ", or \"oldest\" for whatever is kept",
                     position, first - 1, first);
}

const struct log_segment *log_segment_before(const struct log *log, uint64_t position)
{
    for (size_t i = log->segment_count; i-- > 0;)
        if (log->segments[i].has_start && log->segments[i].start.position <= position)
            return &log->segments[i];
    return NULL;
}

static void walk(struct log_seek *seek, struct scan *scan)
{
    uint64_t sound = 0;
    if (scan_find(scan, seek->position, &sound, &seek->error) < 0)
        return;
    if (sound > seek->position) {
        seek->damage = (struct span){ seek->position, sound };
        seek->mark = sound < seek->durable.position ? scan->batch.mark : seek->durable;
        error_format(&seek->error, -EBADMSG,
                     "%s is damaged, and positions %" PRIu64 " to %" PRIu64 " are lost; " GO_ON,
                     scan->folder.path, seek->position, sound - 1, sound);
        return;
    }
    seek->address = scan->newest.address;
    seek->mark = batch_mark_at(&scan->batch, seek->position);
}

/* Returns whether more segments could change the outcome. */
static bool search_segments(struct log_seek *seek, bool takes_all)
{
    const struct folder *folder = &seek->log->folder;
    struct scan scan;
    if ((takes_all ? scan_open(&scan, folder, &seek->error)
                   : scan_open_at(&scan, folder, seek->pin.sequence, &seek->error)) < 0)
        return false;
    scan.superblock.durable = seek->durable;
    scan.superblock.has_ended = true; /* so that it stops there */
    scan.proven = seek->durable.position;
    scan_seek(&scan, seek->pin.sequence, seek->start);
    if (id_equal(scan.superblock.id, seek->log->superblock.id))
        seek->walk(seek, &scan);
    else
        error_format(&seek->error, -EIO,
                     "%s was replaced while the broker was using it; restart the broker",
                     scan.folder.path);
    scan_close(&scan);
    if (scan.error.code != 0)
        return scan.error.code == -ENOENT;
    return seek->error.code != 0 || seek->address.offset == 0;
}

/* Only damage leads far from the pinned segment, so the folder is seldom listed. */
static void search(struct job *job)
{
    struct log_seek *seek = OWNER_OF(job, struct log_seek, job);
    if (!search_segments(seek, false))
        return;
    seek->error.code = 0;
    seek->damage = (struct span){ 0 };
    seek->address = (struct log_address){ 0 };
    search_segments(seek, true);
}

static void on_searched(struct job *job)
{
    struct log_seek *seek = OWNER_OF(job, struct log_seek, job);
    seek->is_running = false;
    log_unpin(&seek->pin);
    log_note_damage(seek->log, seek->damage);
    task_defer(seek->log->setup.core, seek->wake);
}

void log_seek_run(struct log_seek *seek, uint64_t sequence)
{
    seek->is_running = true;
    seek->durable = seek->log->durable;
    seek->job = (struct job){ .work = search, .done = on_searched };
    list_init(&seek->pin.node);
    log_pin(seek->log, &seek->pin, sequence);
    core_offload(seek->log->setup.core, &seek->job);
}

void log_seek_start(struct log_seek *seek, struct log *log, uint64_t position, struct task *wake)
{
    const struct log_segment *segment = log_segment_before(log, position);
    ASSERT(position >= log->superblock.first.position && position < log->durable.position);
    *seek = (struct log_seek){
        .log = log,
        .wake = wake,
        .position = position,
        .walk = walk,
        .start = segment != NULL ? segment->start : log->superblock.first,
    };
    log_seek_run(seek, segment != NULL ? segment->sequence : log->superblock.first_sequence);
}
