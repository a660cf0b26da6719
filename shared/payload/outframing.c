#include "payload/outframing.h"

#include <unistd.h>

/* The byte holds 1 more than the framing, and is 0 in a cursor that names none. */
#define FRAMING_SHIFT 56
#define LENGTHS_TRIED 4096

/* A sender's lines have their newlines and its frames need no mark, so those go out as they are. */
void outframing_choose(struct outframing *framing, struct content content)
{
    framing->is_recorded = true;
    framing->chosen = framing->wanted != FRAMING_AUTO              ? framing->wanted
                      : content.framing == FRAMING_LENGTH_PREFIXED ? FRAMING_LENGTH_PREFIXED
                                                                   : FRAMING_BYTES;
}

static bool write_alike(enum framing one, enum framing other, struct content content)
{
    if (one == FRAMING_LENGTH_PREFIXED || other == FRAMING_LENGTH_PREFIXED)
        return one == other;
    return (one == FRAMING_LINES) == (other == FRAMING_LINES) || content.framing == FRAMING_LINES;
}

static bool reads_as_prefixed(int fd, uint64_t file_bytes, uint64_t messages)
{
    uint64_t at = 0;
    for (uint64_t i = 0; i < min_u64(messages, LENGTHS_TRIED); i++) {
        uint32_t length = 0;
        if (pread(fd, &length, sizeof(length), (off_t)at) != sizeof(length) || length == 0)
            return false;
        at += sizeof(length) + length;
    }
    return messages <= LENGTHS_TRIED ? at == file_bytes : at < file_bytes;
}

/* For a cursor that names no framing. What the file does not show is as the settings have it. */
static enum framing work_out(const struct outframing *framing, const struct output_start *saved,
                             int fd)
{
    const struct bookmark *bookmark = &saved->bookmark;
    uint64_t messages = saved->mark.position - bookmark->file_position;
    enum framing set = framing->wanted == FRAMING_AUTO ? FRAMING_BYTES : framing->wanted;
    enum framing plain = set == FRAMING_LENGTH_PREFIXED ? FRAMING_BYTES : set;
    if (fd < 0)
        return set;
    if (bookmark->file_position > 0)
        return reads_as_prefixed(fd, bookmark->file_bytes, messages) ? FRAMING_LENGTH_PREFIXED
                                                                     : plain;
    uint64_t added = bookmark->file_bytes - saved->mark.offset;
    return added == 0 ? plain : added > messages ? FRAMING_LENGTH_PREFIXED : FRAMING_LINES;
}

int outframing_resume(struct outframing *framing, const struct output_start *saved, int fd,
                      struct error *err)
{
    uint64_t named = saved->bookmark.file_position >> FRAMING_SHIFT;
    outframing_choose(framing, saved->content);
    framing->is_recorded = named > 0 && named <= FRAMING_COUNT;
    enum framing before =
        framing->is_recorded ? (enum framing)(named - 1) : work_out(framing, saved, fd);
    if (!framing->is_recorded && framing->wanted == FRAMING_AUTO)
        framing->chosen = before;
    if (write_alike(before, framing->chosen, saved->content))
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "the output was begun with receiver.framing = %s, and would go on as %s; use "
                     "the same, or start again with receiver.from = start",
                     framing_names[before], framing_names[framing->chosen]);
}

struct bookmark outframing_put(const struct outframing *framing, struct bookmark bookmark)
{
    if (framing->is_recorded)
        bookmark.file_position |= (uint64_t)(framing->chosen + 1) << FRAMING_SHIFT;
    return bookmark;
}

struct bookmark outframing_strip(struct bookmark bookmark)
{
    bookmark.file_position &= ((uint64_t)1 << FRAMING_SHIFT) - 1;
    return bookmark;
}
