/* The calls of a handle that receives. Its client is an inbox. */
#include <stdlib.h>

#include "client/inbox/inbox.h"
#include "libweir/handle.h"

_Static_assert(sizeof(struct receipt) == sizeof(((struct message_state *)NULL)->words),
               "a message carries its receipt");

static void on_copy_over(struct copies *copies, struct copy *copy, const struct error *failure)
{
    inbox_end_copy(OWNER_OF(copies, weir_handle, copies)->client, copy->parcel);
}

/* After a copy has failed, the receiver gives no more, and its cursor stays. */
static int check_copies(const weir_handle *receiver, struct error *err)
{
    if (receiver->copies.failure.code != 0)
        *err = receiver->copies.failure;
    return receiver->copies.failure.code;
}

static int create(weir_handle *handle, const struct weir_options *options, struct error *err)
{
    handle->copies.on_over = on_copy_over;
    const struct inbox_setup setup = { &handle->monitor, &handle->conf, options->memory,
                                       options->memory_bytes };
    return inbox_create((struct inbox **)&handle->client, &setup, err);
}

static void destroy(weir_handle *handle)
{
    inbox_destroy(handle->client);
}

static int start(weir_handle *handle, struct client_host host, struct error *err)
{
    struct receiver_setup setup = { .host = host, .is_anonymous = handle->is_anonymous };
    if (receiver_setup_read(&setup, host.conf, true, err) < 0 ||
        handle_claim_devices(&setup.broker, err) < 0)
        return error_code(err);
    handle_move_near(handle, &setup.broker.gpu_site);
    return inbox_start(handle->client, &setup, err);
}

static void fail(weir_handle *handle, const struct error *why)
{
    inbox_fail(handle->client, why);
}

static void cancel(weir_handle *handle)
{
    inbox_cancel(handle->client);
}

static void detach(weir_handle *handle)
{
    inbox_detach(handle->client);
}

static int await_start(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    return inbox_await_start(handle->client, deadline, err);
}

static int stop(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    if (inbox_stop(handle->client, deadline, err) < 0)
        return error_code(err);
    return copies_await(&handle->copies, WEIR_ALL, deadline, err);
}

static void get_progress(const weir_handle *handle, struct weir_progress *progress)
{
    *progress = (struct weir_progress){ .next = inbox_position(handle->client) };
}

static void *take(weir_handle *handle, struct weir_message *message, size_t bytes,
                  struct deadline *deadline, struct error *err)
{
    struct view view;
    if (check_copies(handle, err) < 0 || inbox_take(handle->client, &view, deadline, err) < 0)
        return NULL;
    const struct envelope *envelope = &view.envelope;
    *message = (struct weir_message){
        .data = view.data,
        .bytes = envelope->payload_bytes,
        .meta = envelope->meta,
        .meta_bytes = envelope->meta_bytes,
        .dtype = envelope->dtype,
        .shape = envelope->shape,
        .dimension_count = envelope->dimension_count,
        .part_bytes = envelope->part_bytes,
        .part_count = envelope->part_count,
        .position = view.position,
        .time_ns = view.time_ns,
        .flags = (view.is_broadcast ? WEIR_IS_BROADCAST : 0) |
                 (view.follows_gap ? WEIR_AFTER_GAP : 0) |
                 (view.are_buffers_low ? WEIR_BUFFERS_LOW : 0),
    };
    memcpy(message_state(message)->words, &view.receipt, sizeof(view.receipt));
    return view.parcel;
}

static void release(weir_handle *handle, void *holder)
{
    inbox_release(handle->client, holder);
}

const struct handle_role receiver_role = {
    .noun = "receiver",
    .counted_as = ROLE_RECEIVER,
    .create = create,
    .destroy = destroy,
    .start = start,
    .fail = fail,
    .cancel = cancel,
    .detach = detach,
    .await_start = await_start,
    .stop = stop,
    .get_progress = get_progress,
    .take = take,
    .release = release,
};

static int read_receipt(weir_handle *receiver, const struct weir_message *message,
                        struct receipt *receipt, struct error *err)
{
    if (!message_is_from(message, receiver))
        return error_set(err, -EINVAL, "that message did not come from this receiver");
    memcpy(receipt, message_state(message)->words, sizeof(*receipt));
    return 0;
}

int weir_acknowledge(weir_handle *receiver, const struct weir_message *message)
{
    struct receipt receipt;
    struct error err;
    int result = handle_enter(receiver, &receiver_role);
    if (result < 0)
        return result;
    if (check_copies(receiver, &err) < 0 ||
        (message != NULL && read_receipt(receiver, message, &receipt, &err) < 0))
        return handle_leave(receiver, error_code(&err), &err, WEIR_NOT_STORED);
    inbox_acknowledge(receiver->client, message != NULL ? &receipt : NULL);
    return handle_leave(receiver, 0, NULL, WEIR_NOT_STORED);
}

int weir_reject(weir_handle *member, const struct weir_message *message)
{
    struct receipt receipt;
    struct error err;
    int result = message != NULL ? handle_enter(member, &receiver_role)
                                 : handle_misuse("weir_reject() needs a message");
    if (result < 0)
        return result;
    int status = read_receipt(member, message, &receipt, &err);
    if (status == 0 && (message->flags & WEIR_IS_BROADCAST) != 0)
        status =
            error_set(&err, -EINVAL, "a broadcast cannot be rejected, since every member gets it");
    if (status == 0)
        status = inbox_reject(member->client, &receipt, &err);
    return handle_leave(member, status, &err, WEIR_NOT_STORED);
}

int weir_extend(weir_handle *member)
{
    struct error err;
    int result = handle_enter(member, &receiver_role);
    if (result < 0)
        return result;
    return handle_leave(member, inbox_extend(member->client, &err), &err, WEIR_NOT_STORED);
}

int weir_seek(weir_handle *receiver, const char *from)
{
    struct error err;
    if (from == NULL)
        return handle_misuse("weir_seek() needs a position or a time, as text");
    if (conf_check("receiver.from", from, &err) < 0)
        return handle_misuse(err.text);
    int result = handle_enter(receiver, &receiver_role);
    if (result < 0)
        return result;
    return handle_leave(receiver, inbox_seek(receiver->client, from, &err), &err, WEIR_NOT_STORED);
}

/* The program may reuse its own memory as soon as the call returns, so that copy is waited for. */
static int copy_unheld(weir_handle *receiver, struct copy *copy, struct error *err)
{
    monitor_unlock(&receiver->monitor);
    int status =
        gpu_copy_start(&copy->work, err) == 0 ? gpu_copy_finish(&copy->work, err) : error_code(err);
    monitor_lock(&receiver->monitor);
    free(copy);
    return status;
}

static int copy_held(weir_handle *receiver, struct copy *copy, struct error *err)
{
    copy->work.pool = inbox_begin_copy(receiver->client, copy->parcel);
    if (copies_start(&receiver->copies, copy, err) == 0) {
        copies_add(&receiver->copies, copy);
        return 0;
    }
    inbox_end_copy(receiver->client, copy->parcel);
    free(copy);
    return error_code(err);
}

static int copy_to_gpu(weir_handle *receiver, const struct weir_message *message, void *memory,
                       void *cuda_stream, struct error *err)
{
    struct copy *copy = NULL;
    if (check_copies(receiver, err) < 0 ||
        copies_prepare(&receiver->copies, &copy, memory, message->bytes, err) < 0)
        return error_code(err);
    copy->work.direction = TO_GPU;
    copy->work.stream = cuda_stream;
    copy->work.host = message->data;
    copy->position = message->position;
    copy->parcel = message_holder(message, receiver);
    return (copy->parcel != NULL ? copy_held : copy_unheld)(receiver, copy, err);
}

int weir_copy_to_gpu(weir_handle *receiver, const struct weir_message *message, void *memory,
                     size_t bytes, void *cuda_stream)
{
    struct error err;
    int status = 0;
    if (message == NULL)
        return handle_misuse("weir_copy_to_gpu() needs a message");
    int result = handle_enter(receiver, &receiver_role);
    if (result < 0)
        return result;
    if (message->bytes > bytes)
        status = error_set(&err, -ERROR_TOO_LARGE,
                           "the message has %zu bytes, and the memory for it has %zu; give more",
                           message->bytes, bytes);
    else if (message->bytes > 0 && message->data == NULL)
        status = error_set(&err, -EINVAL, "the message has no data; was it released before?");
    else if (message->bytes > 0)
        status = copy_to_gpu(receiver, message, memory, cuda_stream, &err);
    return handle_leave(receiver, status, &err, WEIR_NOT_STORED);
}
