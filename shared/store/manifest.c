#include "store/manifest.h"

#include <string.h>

#include "base/checksum.h"
#include "conf/choices.h"

static uint32_t checksum_of(const struct manifest *manifest)
{
    const size_t skipped = offsetof(struct manifest, id);
    return checksum_extend(0, (const uint8_t *)manifest + skipped,
                           manifest_bytes(manifest) - skipped);
}

void manifest_seal(struct manifest *manifest)
{
    manifest->magic = MANIFEST_MAGIC;
    manifest->version = LOG_FORMAT_VERSION;
    manifest->checksum = checksum_of(manifest);
}

static bool cursor_is_valid(const struct cursor *cursor)
{
    struct error ignored;
    return cursor->name[NAME_BYTES - 1] == '\0' && name_check(cursor->name, &ignored) == 0;
}

int manifest_check(const struct manifest *manifest)
{
    if (manifest->magic == MANIFEST_MAGIC && manifest->version != LOG_FORMAT_VERSION)
        return -EPROTO;
    if (manifest->magic != MANIFEST_MAGIC || manifest->cursor_count > CURSORS_MAX ||
        manifest->checksum != checksum_of(manifest) || !shape_is_valid(&manifest->shape) ||
        manifest->first.position > manifest->durable.position ||
        manifest->origin.framing >= FRAMING_COUNT || manifest->origin.state >= INPUT_STATE_COUNT)
        return -EBADMSG;
    for (uint32_t i = 0; i < manifest->cursor_count; i++)
        if (!cursor_is_valid(&manifest->cursors[i]))
            return -EBADMSG;
    return 0;
}

static uint32_t index_of(const struct manifest *manifest, const char *name)
{
    uint32_t index = 0;
    while (index < manifest->cursor_count && strcmp(manifest->cursors[index].name, name) != 0)
        index++;
    return index;
}

const struct cursor *manifest_find_cursor(const struct manifest *manifest, const char *name)
{
    uint32_t index = index_of(manifest, name);
    return index < manifest->cursor_count ? &manifest->cursors[index] : NULL;
}

void manifest_put_cursor(struct manifest *manifest, const struct cursor *cursor)
{
    uint32_t index = index_of(manifest, cursor->name);
    ASSERT(index < CURSORS_MAX);
    manifest->cursor_count += index == manifest->cursor_count;
    manifest->cursors[index] = *cursor;
}

void manifest_drop_cursor(struct manifest *manifest, const char *name)
{
    uint32_t index = index_of(manifest, name);
    if (index < manifest->cursor_count)
        manifest->cursors[index] = manifest->cursors[--manifest->cursor_count];
}
