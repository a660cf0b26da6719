#include "store/segment_draft.h"

#include <stdlib.h>

static int explain(const struct segment_draft *draft, int status, struct error *err)
{
    if (status >= 0)
        return 0;
    return error_system(err, status, "cannot write %s", folder_draft_path(draft->folder).text);
}

int segment_draft_open(struct segment_draft *draft, const struct folder *folder,
                       const struct superblock *superblock, const struct draft_head *head,
                       struct error *err)
{
    const uint64_t capacity = write_buffer_capacity(&superblock->shape) + BLOCK_BYTES;
    *draft = (struct segment_draft){
        .folder = folder,
        .head = *head,
        .file = -1,
        .write_buffer = { .data = aligned_alloc(BLOCK_BYTES, capacity),
                          .capacity = capacity,
                          .room = UINT64_MAX,
                          .salt = record_salt(superblock->salt, head->sequence),
                          .durable = head->start.position,
                          .segment = { superblock->id, superblock->salt, head->sequence,
                                       head->previous_bytes } },
        .end = head->start,
    };
    if (draft->write_buffer.data == NULL)
        return error_no_memory(err);
    folder_remove_draft(folder);
    draft->file =
        folder->disk->ops->open(folder->disk, folder_draft_path(folder).text, DISK_CREATE);
    return explain(draft, draft->file, err);
}

static int flush(struct segment_draft *draft, struct error *err)
{
    struct write_buffer *write_buffer = &draft->write_buffer;
    struct disk *disk = draft->folder->disk;
    struct disk_io io = { .verb = DISK_WRITE, .file = draft->file, .offset = draft->bytes };
    if (write_buffer->last == NULL)
        return 0;
    draft->bytes += write_buffer_finish(write_buffer, &io);
    write_buffer->used = 0;
    write_buffer->last = NULL;
    write_buffer->payload = write_buffer->tail = (struct iovec){ 0 };
    return explain(draft, disk->ops->perform(disk, &io), err);
}

static void add_head(struct segment_draft *draft, uint64_t first_ns)
{
    const struct timed_record *before = &draft->head.previous_last;
    draft->first_ns = first_ns;
    write_buffer_add_segment(&draft->write_buffer, draft->head.start);
    write_buffer_stamp(&draft->write_buffer, (struct record_stamp){ .time_ns = first_ns,
                                                                    .jump = before->offset,
                                                                    .jump_ns = before->time_ns });
}

int segment_draft_add(struct segment_draft *draft, const struct batch *batch, struct error *err)
{
    struct write_buffer *write_buffer = &draft->write_buffer;
    ASSERT(mark_equal(batch->mark, draft->end));
    if (draft->last.offset == 0)
        add_head(draft, batch->time_ns);
    while (!write_buffer_add_batch(write_buffer, batch)) {
        ASSERT(write_buffer->last != NULL);
        if (flush(draft, err) < 0)
            return error_code(err);
    }
    draft->last =
        (struct timed_record){ draft->bytes + write_buffer_last_at(write_buffer), batch->time_ns };
    write_buffer_stamp(write_buffer, time_index_add(&draft->index, draft->last));
    draft->end = batch->end;
    /* A large payload is written from where it lies, and is the caller's only until this returns.
     */
    return write_buffer->payload.iov_len > 0 ? flush(draft, err) : 0;
}

int segment_draft_commit(struct segment_draft *draft, struct error *err)
{
    const struct folder *folder = draft->folder;
    struct disk *disk = folder->disk;
    ASSERT(draft->last.offset > 0);
    if (flush(draft, err) < 0)
        return error_code(err);
    int status = disk_perform(disk, DISK_SYNC, draft->file, 0, NULL, 0);
    if (status == 0)
        status = disk->ops->rename(disk, folder_draft_path(folder).text,
                                   folder_segment_path(folder, draft->head.sequence).text);
    return status < 0 ? explain(draft, status, err) : folder_sync_names(folder, err);
}

void segment_draft_close(struct segment_draft *draft)
{
    free(draft->write_buffer.data);
    draft->write_buffer.data = NULL;
    if (draft->file < 0)
        return;
    draft->folder->disk->ops->close(draft->folder->disk, draft->file);
    draft->file = -1;
    folder_remove_draft(draft->folder);
}
