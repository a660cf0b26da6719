#include "transport/shm/peer_file.h"

#include <stdlib.h>
#include <unistd.h>

#include "reactor/mapping.h"

static uint64_t offset_of(const struct buffer *buffer)
{
    return (uint64_t)(buffer->data - buffer->region->base);
}

static void on_pool_unused(struct buffer *buffer)
{
    struct peer_pool *pool = OWNER_OF(buffer, struct peer_pool, buffer);
    mapping_destroy(&pool->region);
    free(pool);
}

static void on_range_unused(struct buffer *buffer)
{
    struct mapped_range *range = OWNER_OF(buffer, struct mapped_range, buffer);
    mapping_unlock(buffer->region, offset_of(buffer), range->bytes);
    buffer_drop(&range->pool->buffer);
    free(range);
}

static bool have_pool(struct peer_file *file)
{
    if (file->pool != NULL || file->is_unmappable)
        return file->pool != NULL;
    struct peer_pool *pool = calloc(1, sizeof(*pool));
    if (pool == NULL || !mapping_open(&pool->region, file->fd)) {
        free(pool);
        file->is_unmappable = true;
        return false;
    }
    pool->buffer = (struct buffer){ pool->region.base, &pool->region, 1, on_pool_unused };
    file->pool = pool;
    return true;
}

/* Or a peer could have its pages charged to us. The seals keep a run from getting holes later. */
static bool is_solid(struct peer_file *file, uint64_t offset, uint64_t bytes)
{
    bool is_in_run = offset >= file->solid_from && offset <= file->solid_to;
    if (!is_in_run)
        file->solid_from = file->solid_to = offset;
    if (offset + bytes > file->solid_to)
        file->solid_to = mapping_next_hole(&file->pool->region, file->solid_to);
    return offset + bytes <= file->solid_to;
}

struct mapped_range *peer_file_map(struct peer_file *file, uint64_t offset, uint64_t bytes)
{
    if (!have_pool(file))
        return NULL;
    struct peer_pool *pool = file->pool;
    if (bytes == 0 || !range_fits(offset, bytes, pool->region.bytes) ||
        !is_solid(file, offset, bytes))
        return NULL;
    struct mapped_range *range = malloc(sizeof(*range));
    if (range == NULL || !mapping_lock(&pool->region, offset, bytes)) {
        free(range);
        return NULL;
    }
    buffer_hold(&pool->buffer);
    *range = (struct mapped_range){
        { pool->region.base + offset, &pool->region, 1, on_range_unused }, pool, bytes
    };
    return range;
}

void peer_file_close(struct peer_file *file)
{
    if (file->is_open)
        close(file->fd);
    if (file->pool != NULL) {
        file->pool->is_withdrawn = true;
        buffer_drop(&file->pool->buffer);
    }
    *file = (struct peer_file){ 0 };
}

bool peer_file_is_mapped(const struct buffer *buffer, uint64_t bytes)
{
    return mapping_is_locked(buffer->region, offset_of(buffer), bytes);
}
