#include "base/envelope.h"

#include <string.h>

static uint64_t dtype_bytes_of(const struct envelope *envelope)
{
    return envelope->dtype != NULL ? strlen(envelope->dtype) + 1 : 0;
}

static uint64_t message_bytes_of(const struct envelope *envelope, uint64_t dtype_bytes)
{
    return align_up(align_up(envelope->payload_bytes, sizeof(uint64_t)) +
                        envelope->dimension_count * sizeof(uint64_t) +
                        envelope->part_count * sizeof(uint32_t) + dtype_bytes +
                        envelope->meta_bytes + sizeof(struct envelope_footer),
                    ENVELOPE_ALIGNMENT);
}

uint64_t envelope_bytes(const struct envelope *envelope)
{
    return message_bytes_of(envelope, dtype_bytes_of(envelope)) - envelope->payload_bytes;
}

static bool parts_add_up(const struct envelope *envelope)
{
    uint64_t total = 0;
    for (uint64_t i = 0; i < envelope->part_count; i++) {
        uint32_t bytes = 0;
        memcpy(&bytes, (const uint8_t *)envelope->part_bytes + i * sizeof(bytes), sizeof(bytes));
        total += bytes;
    }
    return envelope->part_count == 0 || total == envelope->payload_bytes;
}

static int check_limit(uint64_t count, uint64_t limit, const char *what, struct error *err)
{
    if (count <= limit)
        return 0;
    return error_set(err, -ERROR_TOO_LARGE,
                     "the message has %" PRIu64 " %s, and the limit is %" PRIu64, count, what,
                     limit);
}

int envelope_check(const struct envelope *envelope, struct error *err)
{
    if (check_limit(envelope->payload_bytes, MESSAGE_BYTES_MAX, "bytes", err) < 0 ||
        check_limit(envelope->meta_bytes, META_BYTES_MAX, "bytes of metadata", err) < 0 ||
        check_limit(envelope->part_count, PARTS_MAX, "parts", err) < 0 ||
        check_limit(envelope->dimension_count, DIMENSIONS_MAX, "dimensions", err) < 0 ||
        check_limit(dtype_bytes_of(envelope), DTYPE_BYTES_MAX, "bytes of dtype", err) < 0)
        return error_code(err);
    if ((envelope->meta_bytes > 0 && envelope->meta == NULL) ||
        (envelope->dimension_count > 0 && envelope->shape == NULL) ||
        (envelope->part_count > 0 && envelope->part_bytes == NULL))
        return error_set(err, -EINVAL,
                         "the message counts metadata, a shape or parts that it lacks");
    if (envelope->dimension_count > 0 && envelope->dtype == NULL)
        return error_set(err, -EINVAL, "the message has a shape, and so needs a dtype");
    if (!parts_add_up(envelope))
        return error_set(err, -EINVAL, "the message's parts do not add up to its bytes");
    if (envelope_is_empty(envelope))
        return 0;
    return check_limit(envelope->payload_bytes + envelope_bytes(envelope), MESSAGE_BYTES_MAX,
                       "bytes with its envelope", err);
}

static uint8_t *put(uint8_t *out, const void *section, uint64_t bytes)
{
    return bytes > 0 ? mempcpy(out, section, bytes) : out;
}

void envelope_write(const struct envelope *envelope, uint8_t *out)
{
    const struct envelope_footer footer = {
        .payload_bytes = (uint32_t)envelope->payload_bytes,
        .meta_bytes = (uint32_t)envelope->meta_bytes,
        .part_count = (uint32_t)envelope->part_count,
        .dtype_bytes = (uint16_t)dtype_bytes_of(envelope),
        .dimension_count = (uint8_t)envelope->dimension_count,
    };
    uint8_t *footer_at = out + (message_bytes_of(envelope, footer.dtype_bytes) -
                                envelope->payload_bytes - sizeof(footer));
    uint64_t padding =
        align_up(envelope->payload_bytes, sizeof(uint64_t)) - envelope->payload_bytes;
    out = (uint8_t *)memset(out, 0, padding) + padding;
    out = put(out, envelope->shape, envelope->dimension_count * sizeof(uint64_t));
    out = put(out, envelope->part_bytes, envelope->part_count * sizeof(uint32_t));
    out = put(out, envelope->dtype, footer.dtype_bytes);
    out = put(out, envelope->meta, envelope->meta_bytes);
    memset(out, 0, (size_t)(footer_at - out));
    memcpy(footer_at, &footer, sizeof(footer));
}

/* Steps over a section, and returns it, or NULL if it is empty. */
static const void *take(const uint8_t **at, uint64_t bytes)
{
    *at += bytes;
    return bytes > 0 ? *at - bytes : NULL;
}

bool envelope_read(struct envelope *envelope, const uint8_t *message, uint64_t bytes)
{
    struct envelope_footer footer;
    if (bytes < sizeof(footer))
        return false;
    memcpy(&footer, message + bytes - sizeof(footer), sizeof(footer));
    *envelope = (struct envelope){ .payload_bytes = footer.payload_bytes,
                                   .meta_bytes = footer.meta_bytes,
                                   .dimension_count = footer.dimension_count,
                                   .part_count = footer.part_count };
    if (message_bytes_of(envelope, footer.dtype_bytes) != bytes ||
        footer.meta_bytes > META_BYTES_MAX || footer.part_count > PARTS_MAX ||
        footer.dimension_count > DIMENSIONS_MAX || footer.dtype_bytes > DTYPE_BYTES_MAX)
        return false;
    const uint8_t *at = message + align_up(footer.payload_bytes, sizeof(uint64_t));
    envelope->shape = take(&at, footer.dimension_count * sizeof(uint64_t));
    envelope->part_bytes = take(&at, footer.part_count * sizeof(uint32_t));
    envelope->dtype = take(&at, footer.dtype_bytes);
    envelope->meta = take(&at, footer.meta_bytes);
    return (envelope->dtype != NULL
                ? strnlen(envelope->dtype, footer.dtype_bytes) + 1 == footer.dtype_bytes
                : footer.dimension_count == 0) &&
           parts_add_up(envelope);
}

int envelope_of_message(struct envelope *envelope, const struct batch *batch, uint32_t index,
                        const uint8_t *data, struct error *err)
{
    uint64_t position = batch_position(batch, index);
    *envelope = (struct envelope){ .payload_bytes = batch->table[index].bytes };
    if (!batch->has_envelopes || envelope_read(envelope, data, batch->table[index].bytes))
        return 0;
    return error_set(err, -EBADMSG,
                     "the message at position %" PRIu64 " has a malformed envelope, so its payload "
                     "cannot be told from its metadata; suspect its sender. To go on after it, set "
                     "receiver.from = %" PRIu64,
                     position, position + 1);
}
