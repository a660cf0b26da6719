#include "brokerd/replica/parcel.h"

#include <stdlib.h>

#include "daemon/allocate.h"

struct parcel *parcel_create(struct stream_context *stream, uint32_t count, uint64_t bytes,
                             struct error *err)
{
    const uint64_t table_bytes = count * sizeof(struct message);
    const uint64_t room = align_up(max_u64(bytes, 1), BLOCK_BYTES);
    if (stream_charge(stream, table_bytes + room, "a copy for a replica", err) < 0)
        return NULL;
    struct parcel *parcel = allocate(1, sizeof(*parcel) + table_bytes);
    parcel->stream = stream;
    parcel->charged_bytes = table_bytes + room;
    parcel->buffer.data = require_memory(aligned_alloc(BLOCK_BYTES, room));
    batch_reset(&parcel->batch, parcel->table);
    batch_set_payload(&parcel->batch, &parcel->buffer, bytes);
    parcel->batch.count = count;
    return parcel;
}

void parcel_drop(struct parcel **parcel)
{
    if (*parcel == NULL)
        return;
    stream_refund((*parcel)->stream, (*parcel)->charged_bytes);
    free((*parcel)->buffer.data);
    free(*parcel);
    *parcel = NULL;
}
