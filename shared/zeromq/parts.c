#include "zeromq/parts.h"

#include <string.h>

/* libzmq shows a message only once it has all its parts. */
bool parts_receive(struct parts *parts, void *socket)
{
    for (bool has_more = true; has_more; parts->count++) {
        zmq_msg_t extra;
        zmq_msg_t *part = parts->count < PARTS_MAX ? &parts->items[parts->count] : &extra;
        zmq_msg_init(part);
        if (zmq_msg_recv(part, socket, ZMQ_DONTWAIT) < 0) {
            ASSERT(parts->count == 0);
            return false;
        }
        has_more = zmq_msg_more(part);
        parts->bytes += zmq_msg_size(part);
        if (part == &extra)
            zmq_msg_close(part);
        else
            parts->lengths[parts->count] = (uint32_t)zmq_msg_size(part);
    }
    return true;
}

static int gather(struct parts *parts, struct outbox *outbox, struct monitor *monitor,
                  struct deadline *deadline, struct error *err)
{
    if (outbox_loan(outbox, &parts->loan, parts->bytes, deadline, err) < 0)
        return error_code(err);
    monitor_unlock(monitor);
    uint8_t *at = parts->loan.data;
    for (uint64_t i = 0; i < parts->count; i++)
        at = mempcpy(at, zmq_msg_data(&parts->items[i]), parts->lengths[i]);
    monitor_lock(monitor);
    return 0;
}

/* A message of one part lists none, and so needs no envelope unless it is empty. */
int parts_put(struct parts *parts, struct outbox *outbox, struct monitor *monitor,
              struct deadline *deadline, struct error *err)
{
    const struct envelope envelope = { .payload_bytes = parts->bytes,
                                       .part_bytes = parts->lengths,
                                       .part_count = parts->count > 1 ? parts->count : 0 };
    uint64_t position = 0;
    if (envelope_check(&envelope, err) < 0)
        return error_code(err);
    if (parts->count == 1 || parts->bytes == 0)
        return outbox_put(outbox, &envelope, zmq_msg_data(parts->items), NULL, &position, deadline,
                          err);
    if (parts->loan.block == NULL && gather(parts, outbox, monitor, deadline, err) < 0)
        return error_code(err);
    int status = outbox_put(outbox, &envelope, NULL, &parts->loan, &position, deadline, err);
    if (status != -ETIME)
        outbox_release(outbox, &parts->loan);
    return status;
}

void parts_clear(struct parts *parts)
{
    for (uint64_t i = 0; i < min_u64(parts->count, PARTS_MAX); i++)
        zmq_msg_close(&parts->items[i]);
    parts->count = parts->bytes = 0;
}
