/* The calls of a handle that sends. Its client is an outbox. */
#include <stdlib.h>

#include "client/outbox/outbox.h"
#include "libweir/handle.h"

_Static_assert(WEIR_META_BYTES_MAX == META_BYTES_MAX && WEIR_MESSAGE_BYTES_MAX == MESSAGE_BYTES_MAX,
               "the header states the limits");

/* Copies are listed in the order of their messages, so the first one holds back all the rest. */
static void hold_uncopied(weir_handle *sender)
{
    outbox_hold_from(sender->client, min_u64(copies_first_position(&sender->copies),
                                             outbox_progress(sender->client).next));
}

static void on_copy_over(struct copies *copies, struct copy *copy, const struct error *failure)
{
    weir_handle *sender = OWNER_OF(copies, weir_handle, copies);
    if (failure != NULL)
        outbox_drop_held(sender->client, failure);
    hold_uncopied(sender);
    outbox_release(sender->client, &copy->loan);
}

static int create(weir_handle *handle, const struct weir_options *options, struct error *err)
{
    handle->copies.on_over = on_copy_over;
    return outbox_create((struct outbox **)&handle->client, &handle->monitor, &handle->conf,
                         "the program", (options->flags & WEIR_RESUME) != 0, err);
}

static void destroy(weir_handle *handle)
{
    outbox_destroy(handle->client);
}

static int start(weir_handle *handle, struct client_host host, struct error *err)
{
    struct sender_setup setup = { .host = host };
    if (sender_setup_read(&setup, host.conf, true, err) < 0 ||
        handle_claim_devices(&setup.broker, err) < 0)
        return error_code(err);
    handle_move_near(handle, &setup.broker.gpu_site);
    return outbox_start(handle->client, &setup, err);
}

static void fail(weir_handle *handle, const struct error *why)
{
    outbox_fail(handle->client, why);
}

static void cancel(weir_handle *handle)
{
    outbox_cancel(handle->client);
}

static void detach(weir_handle *handle)
{
    outbox_detach(handle->client);
}

static int await_start(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    return outbox_await_start(handle->client, deadline, err);
}

static int stop(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    return outbox_finish(handle->client, OUTBOX_STOPPED, NULL, deadline, err);
}

static void get_progress(const weir_handle *handle, struct weir_progress *out)
{
    const struct outbox_progress progress = outbox_progress(handle->client);
    *out = (struct weir_progress){ .next = progress.next,
                                   .received = progress.released,
                                   .durable = progress.confirmed };
}

static void *take(weir_handle *handle, struct weir_message *message, size_t bytes,
                  struct deadline *deadline, struct error *err)
{
    struct loan loan;
    if (outbox_loan(handle->client, &loan, bytes, deadline, err) < 0)
        return NULL;
    *message = (struct weir_message){ .data = loan.data, .bytes = bytes };
    *message_state(message) = (struct message_state){ .words = { (uintptr_t)loan.data, bytes } };
    return loan.block;
}

/* Its block is NULL unless the message is a loan that is out. */
static struct loan loan_of(const struct weir_message *message, const weir_handle *sender)
{
    const struct message_state *state = message_state(message);
    struct loan loan = { .block = message_holder(message, sender), .bytes = state->words[1] };
    memcpy(&loan.data, state->words, sizeof(loan.data));
    return loan;
}

static void release(weir_handle *handle, void *holder)
{
    outbox_release(handle->client, &(struct loan){ .block = holder });
}

const struct handle_role sender_role = {
    .noun = "sender",
    .counted_as = ROLE_SENDER,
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

int weir_loan(weir_handle *sender, struct weir_message *message, size_t bytes, int timeout)
{
    struct error err;
    int result = message != NULL ? handle_enter(sender, &sender_role)
                                 : handle_misuse("weir_loan() needs a message to fill");
    if (result < 0)
        return result;
    int status = handle_take(sender, message, bytes, timeout, &err);
    return handle_leave(sender, status, &err, WEIR_NOT_STORED);
}

static int start_copy(weir_handle *sender, struct copy *copy, const struct envelope *envelope,
                      struct deadline *deadline, struct error *err)
{
    if (outbox_loan_for_copy(sender->client, &copy->loan, envelope, deadline, err) < 0)
        return error_code(err);
    copy->work.host = copy->loan.data;
    copy->work.pool = outbox_pool_of(&copy->loan);
    if (copies_start(&sender->copies, copy, err) == 0)
        return 0;
    outbox_release(sender->client, &copy->loan);
    return error_code(err);
}

/* The message takes its place in the stream at once, and leaves when its copy is over. */
static int put_from_gpu(weir_handle *sender, struct weir_message *message,
                        const struct envelope *envelope, struct deadline *deadline,
                        struct error *err)
{
    struct copy *copy = NULL;
    uint64_t position = 0;
    if (copies_prepare(&sender->copies, &copy, message->data, message->bytes, err) < 0)
        return error_code(err);
    copy->work.direction = FROM_GPU;
    copy->work.stream = message->cuda_stream;
    if (start_copy(sender, copy, envelope, deadline, err) < 0) {
        free(copy);
        return error_code(err);
    }
    int status = outbox_put(sender->client, envelope, NULL, &copy->loan, &position, deadline, err);
    if (status == 0)
        message->position = copy->position = position;
    copies_add(&sender->copies, copy);
    hold_uncopied(sender);
    return status;
}

static bool is_on_gpu(weir_handle *sender, const struct weir_message *message, unsigned flags)
{
    return message->bytes > 0 && ((flags & WEIR_ON_GPU) != 0 || message->cuda_stream != NULL ||
                                  copies_find_range(&sender->copies, message->data) != NULL);
}

/* A message that a receiver gave is sent as any other memory is. */
static int put(weir_handle *sender, struct weir_message *message, unsigned flags,
               struct deadline *deadline, struct error *err)
{
    const struct envelope envelope = {
        message->bytes,      message->meta,       message->meta_bytes,
        message->dtype,      message->shape,      message->dimension_count,
        message->part_bytes, message->part_count, (flags & WEIR_BROADCAST) != 0
    };
    struct loan loan = loan_of(message, sender);
    bool is_loan = loan.block != NULL;
    uint64_t position = 0;
    if ((flags & ~(WEIR_BROADCAST | (unsigned)(is_loan ? WEIR_KEEP : WEIR_ON_GPU))) != 0)
        return error_set(err, -EINVAL,
                         "the only flags are WEIR_BROADCAST, WEIR_KEEP, which is for a loan, and "
                         "WEIR_ON_GPU, which is not");
    if (message->data == NULL && message->bytes > 0)
        return error_set(err, -EINVAL, "the message has no data; was it sent or released before?");
    if (!is_loan && message_is_from(message, sender) && message->data == loan.data)
        return error_set(err, -EINVAL, "that loan was sent or released before");
    if (is_loan && (message->data != loan.data || message->bytes > loan.bytes))
        return error_set(err, -EINVAL, "a loan is sent from its start, and has %" PRIu64 " bytes",
                         loan.bytes);
    if (envelope_check(&envelope, err) < 0)
        return error_code(err);
    if (!is_loan && is_on_gpu(sender, message, flags))
        return put_from_gpu(sender, message, &envelope, deadline, err);
    if (outbox_put(sender->client, &envelope, message->data, is_loan ? &loan : NULL, &position,
                   deadline, err) < 0)
        return error_code(err);
    message->position = position;
    if (is_loan && (flags & WEIR_KEEP) == 0) {
        outbox_release(sender->client, &loan);
        message_give_back(message, sender);
    }
    return 0;
}

int weir_send(weir_handle *sender, struct weir_message *message, unsigned flags, int timeout)
{
    struct deadline deadline = deadline_of(timeout, CALL_SEND);
    struct error err;
    if (message == NULL)
        return handle_misuse("weir_send() needs a message");
    int result = handle_enter(sender, &sender_role);
    if (result < 0)
        return result;
    return handle_leave(sender, put(sender, message, flags, &deadline, &err), &err,
                        WEIR_NOT_STORED);
}

static int await_position(weir_handle *sender, enum weir_stage stage, uint64_t position,
                          struct deadline *deadline, struct error *err)
{
    uint64_t next = outbox_progress(sender->client).next;
    if (position != WEIR_ALL && position >= next)
        return error_set(err, -EINVAL, "no message has been sent at position %" PRIu64, position);
    return outbox_await(sender->client, position == WEIR_ALL ? next : position + 1,
                        stage == WEIR_DURABLE, deadline, err);
}

int weir_wait(weir_handle *handle, enum weir_stage stage, uint64_t position, int timeout)
{
    struct deadline deadline = deadline_of(timeout, (enum call_kind)stage);
    struct error err;
    int result =
        (unsigned)stage <= WEIR_COPIED
            ? handle_enter(handle,
                           stage == WEIR_CONNECTED || stage == WEIR_COPIED ? NULL : &sender_role)
            : handle_misuse("there is no such stage");
    if (result < 0)
        return result;
    int status = stage == WEIR_CONNECTED ? handle->role->await_start(handle, &deadline, &err)
                 : stage == WEIR_COPIED  ? copies_await(&handle->copies, position, &deadline, &err)
                                         : await_position(handle, stage, position, &deadline, &err);
    return handle_leave(handle, status, &err,
                        status == -EINVAL ? WEIR_NOT_STORED : handle_fate(handle));
}

static int finish(weir_handle *sender, enum outbox_ending ending, const char *reason, int timeout)
{
    struct deadline deadline = deadline_of(timeout, CALL_FINISH);
    struct error err;
    int result = handle_enter(sender, &sender_role);
    if (result < 0)
        return result;
    int status = outbox_finish(sender->client, ending, reason, &deadline, &err);
    return handle_leave(sender, status, &err, handle_fate(sender));
}

int weir_end(weir_handle *sender, int timeout)
{
    return finish(sender, OUTBOX_ENDED, NULL, timeout);
}

int weir_abort(weir_handle *sender, const char *reason, int timeout)
{
    return finish(sender, OUTBOX_ABORTED, reason != NULL ? reason : "no reason was given", timeout);
}
