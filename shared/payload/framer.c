#include "payload/framer.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"

#define READ_BYTES (256 * KIB)

int framer_init(struct framer *framer, enum framing framing, uint32_t message_bytes,
                struct error *err)
{
    uint64_t bytes = framing_varies(framing)    ? message_bytes + PREFIX_BYTES + READ_BYTES
                     : framing == FRAMING_FIXED ? message_bytes
                                                : 1;
    *framer = (struct framer){ framing, message_bytes, .stash = malloc(bytes) };
    return framer->stash != NULL ? 0 : error_no_memory(err);
}

void framer_destroy(struct framer *framer)
{
    free(framer->stash);
}

void framer_reset(struct framer *framer, uint64_t offset)
{
    framer->start = framer->held = framer->searched = 0;
    framer->offset = offset;
}

/* Each gives the length of the first message that is held, or 0 if it is not all there. */
static int64_t measure_line(struct framer *framer, struct error *err)
{
    const uint8_t *line = framer->stash + framer->start;
    uint64_t limit = min_u64(framer->held, framer->message_bytes);
    const uint8_t *newline = memchr(line + framer->searched, '\n', limit - framer->searched);
    framer->searched = newline == NULL ? limit : 0;
    if (newline != NULL)
        return newline + 1 - line;
    if (limit < framer->message_bytes)
        return 0;
    return error_set(err, -EMSGSIZE,
                     "the line at byte %" PRIu64 " is longer than %s; raise "
                     "sender_to_broker.message_size",
                     framer->offset, format_exact_size(framer->message_bytes).text);
}

static int64_t measure_prefixed(const struct framer *framer, struct error *err)
{
    uint32_t bytes = 0;
    if (framer->held < PREFIX_BYTES)
        return 0;
    memcpy(&bytes, framer->stash + framer->start, sizeof(bytes));
    if (bytes == 0 || bytes > framer->message_bytes)
        return error_set(err, -EMSGSIZE,
                         "the length at byte %" PRIu64 " is %" PRIu32 ", and must be 1 to %" PRIu32
                         "; write it as 4 bytes, little-endian, or raise "
                         "sender_to_broker.message_size",
                         framer->offset, bytes, framer->message_bytes);
    return framer->held - PREFIX_BYTES >= bytes ? bytes : 0;
}

static int take_messages(struct framer *framer, struct input_request *request, struct error *err)
{
    uint64_t prefix = framer->framing == FRAMING_LINES ? 0 : PREFIX_BYTES;
    while (!framer->is_full) {
        int64_t measured = prefix == 0 ? measure_line(framer, err) : measure_prefixed(framer, err);
        uint64_t bytes = (uint64_t)measured;
        if (measured <= 0)
            return (int)measured;
        if (bytes > request->capacity - request->bytes)
            break;
        memcpy(request->data + request->bytes, framer->stash + framer->start + prefix, bytes);
        request->table[request->count++] = (struct message){ .bytes = (uint32_t)bytes };
        request->bytes += bytes;
        framer->start += prefix + bytes;
        framer->offset += prefix + bytes;
        framer->held -= prefix + bytes;
        framer->is_full = request->count == request->count_max;
    }
    framer->is_full = true;
    return 0;
}

int framer_add(struct framer *framer, struct input_request *request, uint64_t bytes,
               struct error *err)
{
    framer->held += bytes;
    if (framing_varies(framer->framing))
        return take_messages(framer, request, err);
    uint64_t whole = framer->held -
                     (framer->framing == FRAMING_FIXED ? framer->held % framer->message_bytes : 0);
    request->bytes += whole;
    framer->offset += whole;
    framer->held -= whole;
    framer->is_full = request->bytes == request->capacity;
    return 0;
}

int framer_begin(struct framer *framer, struct input_request *request, struct error *err)
{
    framer->is_full = false;
    if (!framing_varies(framer->framing))
        memcpy(request->data, framer->stash, framer->held);
    return framer_add(framer, request, 0, err);
}

struct iovec framer_room(struct framer *framer, const struct input_request *request)
{
    uint64_t used = request->bytes + framer->held;
    if (!framing_varies(framer->framing))
        return (struct iovec){ request->data + used, request->capacity - used };
    if (framer->start > 0)
        memmove(framer->stash, framer->stash + framer->start, framer->held);
    framer->start = 0;
    return (struct iovec){ framer->stash + framer->held, READ_BYTES };
}

void framer_end(struct framer *framer, const struct input_request *request)
{
    if (!framing_varies(framer->framing))
        memcpy(framer->stash, request->data + request->bytes, framer->held);
}

uint64_t framer_missing(const struct framer *framer)
{
    uint32_t bytes = 0;
    if (framer->held == 0 || framer->framing == FRAMING_LINES)
        return framer->held > 0;
    if (framer->framing == FRAMING_FIXED)
        return framer->message_bytes - framer->held;
    if (framer->held >= PREFIX_BYTES)
        memcpy(&bytes, framer->stash + framer->start, sizeof(bytes));
    return PREFIX_BYTES + bytes - framer->held;
}

int framer_describe_partial(const struct framer *framer, struct error *err)
{
    static const char *const remedies[FRAMING_COUNT] = {
        [FRAMING_FIXED] = "sender_to_broker.message_size must be the size of one frame",
        [FRAMING_LINES] = "end the last line with a newline",
        [FRAMING_LENGTH_PREFIXED] = "each length must count just the bytes that follow it",
    };
    return error_set(err, -EBADMSG,
                     "a partial last message of %" PRIu64 " bytes, at byte %" PRIu64
                     ", was not sent; %s",
                     framer->held, framer->offset, remedies[framer->framing]);
}
