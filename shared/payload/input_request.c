/* This is apart from input.c, so that a client can be linked without the kinds of input. */
#include "payload/input.h"

void input_request_describe(const struct input_request *request, struct buffer *buffer,
                            uint32_t message_bytes, struct batch *batch)
{
    batch_reset(batch, request->table);
    batch_set_payload(batch, buffer, request->bytes);
    batch->count = request->count;
    if (batch->count == 0)
        batch_cut(batch, message_bytes);
}
