#include "store/segment_draft.h"

#include <stdlib.h>
#include <string.h>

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
        .bytes_max = UINT64_MAX,
    };
    if (draft->write_buffer.data == NULL)
        return error_no_memory(err);
    folder_remove_draft(folder);
    draft->file =
        folder->disk->ops->open(folder->disk, folder_draft_path(folder).text, DISK_CREATE);
    return explain(draft, draft->file, err);
}

/* The last block stays in the buffer, unless it is full. */
static int flush(struct segment_draft *draft, struct error *err)
{
    struct write_buffer *write_buffer = &draft->write_buffer;
    struct disk *disk = draft->folder->disk;
    struct disk_io io = { .verb = DISK_WRITE, .file = draft->file, .offset = draft->bytes };
    const uint64_t rest = write_buffer->used % BLOCK_BYTES;
    write_buffer_seal(write_buffer);
    write_buffer->used -= rest;
    draft->bytes += write_buffer_finish(write_buffer, &io);
    int status = write_buffer->used > 0 ? disk->ops->perform(disk, &io) : 0;
    memmove(write_buffer->data, write_buffer->data + write_buffer->used, rest);
    write_buffer->used = rest;
    write_buffer->last = NULL;
    write_buffer->payload = write_buffer->tail = (struct iovec){ 0 };
    return explain(draft, status, err);
}

/* The last record is padded to its block, or as far as the segment may go. */
static int finish(struct segment_draft *draft, struct error *err)
{
    struct write_buffer *write_buffer = &draft->write_buffer;
    const uint64_t used = draft->bytes + write_buffer->used;
    const uint64_t end = min_u64(align_up(used, BLOCK_BYTES), draft->bytes_max);
    if (end < used)
        return error_set(err, -EFBIG, "the records of %s would take more room than before",
                         folder_segment_path(draft->folder, draft->head.sequence).text);
    if (write_buffer->last == NULL)
        return 0;
    write_buffer->last->padding_bytes += (uint32_t)(end - used);
    memset(write_buffer->data + write_buffer->used, 0, align_up(used, BLOCK_BYTES) - used);
    write_buffer->used = align_up(write_buffer->used, BLOCK_BYTES);
    int status = flush(draft, err);
    draft->bytes = end;
    return status;
}

static void add_head(struct segment_draft *draft, uint64_t first_ns)
{
    const struct timed_record *before = &draft->head.previous_last;
    draft->first_ns = first_ns;
    draft->write_buffer.spares_stamps = first_ns == 0;
    write_buffer_add_segment(&draft->write_buffer, draft->head.start);
    write_buffer_stamp(&draft->write_buffer, (struct record_stamp){ .time_ns = first_ns,
                                                                    .jump = before->offset,
                                                                    .jump_ns = before->time_ns });
}

int segment_draft_add(struct segment_draft *draft, const struct batch *batch, struct error *err)
{
    struct write_buffer *write_buffer = &draft->write_buffer;
    ASSERT(batch->mark.position >= draft->end.position);
    if (draft->last.offset == 0)
        add_head(draft, batch->time_ns);
    write_buffer->durable = batch->mark.position; /* as it will be, once anyone sees this record */
    while (!write_buffer_add_batch(write_buffer, batch)) {
        ASSERT(write_buffer->last != NULL);
        if (flush(draft, err) < 0)
            return error_code(err);
    }
    draft->last =
        (struct timed_record){ draft->bytes + write_buffer_last_at(write_buffer), batch->time_ns };
    write_buffer_stamp(write_buffer, time_index_add(&draft->index, draft->last));
    draft->last_mark = batch->mark;
    draft->end = batch->end;
    /* A large payload is written from where it lies, which may not last. */
    return write_buffer->payload.iov_len > 0 ? flush(draft, err) : 0;
}

int segment_draft_commit(struct segment_draft *draft, struct error *err)
{
    const struct folder *folder = draft->folder;
    struct disk *disk = folder->disk;
    ASSERT(draft->last.offset > 0);
    if (finish(draft, err) < 0)
        return error_code(err);
    int status = disk->ops->set_age(disk, folder_draft_path(folder).text, draft->age_ns);
    if (status == 0)
        status = disk_perform(disk, DISK_SYNC, draft->file, 0, NULL, 0);
    if (status == 0)
        status = disk->ops->rename(disk, folder_draft_path(folder).text,
                                   folder_segment_path(folder, draft->head.sequence).text);
    draft->has_replaced = status == 0;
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
