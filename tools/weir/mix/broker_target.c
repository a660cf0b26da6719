/* Each object is a stream, and each operation opens a handle of libweir, as a program would. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "conf/options.h"
#include "daemon/allocate.h"
#include "libweir/weir.h"
#include "weir/mix/target.h"

#define WAIT_MS 200 /* between looks at whether the run has ended */
#define PATIENCE_NS (120 * SECOND)
#define SHAPE_KEYS 3
#define SETTING_BYTES 80
/* Up to here, copying an object costs less than setting up a new link for pulls. */
#define INLINE_BYTES_MAX (64 * KIB)

struct broker_target {
    struct target target;
    const struct conf *conf;
    char *settings[OPTIONS_MAX];
    size_t setting_count;
};

/* A handle while an operation has it. */
struct session {
    const struct call *call;
    weir_handle *handle;
    uint64_t message_bytes;
    uint64_t waiting_since_ns; /* 0 while its calls succeed */
};

static bool should_repeat(struct session *session, int result)
{
    if (result != WEIR_TIMEOUT)
        session->waiting_since_ns = 0;
    else if (session->waiting_since_ns == 0)
        session->waiting_since_ns = clock_now_ns();
    return result == WEIR_TIMEOUT && !*session->call->is_cancelled &&
           clock_now_ns() - session->waiting_since_ns < PATIENCE_NS;
}

static int explain(int result, struct error *err)
{
    if (result == WEIR_TIMEOUT)
        return error_set(err, -ETIMEDOUT, "nothing has moved for %s; check the broker's disk",
                         format_duration(PATIENCE_NS).text);
    return result < 0 ? error_set(err, -EIO, "%s", weir_last_error()->text) : 0;
}

/* Unless the user has chosen, a stream gets no more buffers than its object fills. */
static size_t fit_shape(struct session *session, const struct conf *conf,
                        char settings[SHAPE_KEYS][SETTING_BYTES])
{
    static const char *const keys[SHAPE_KEYS] = { "sender_to_broker.message_size",
                                                  "sender_to_broker.messages_per_batch",
                                                  "sender_to_broker.max_concurrent_batches" };
    uint64_t units = align_up(session->call->object->bytes, BLOCK_BYTES);
    size_t count = 0;
    for (size_t i = 0; i < SHAPE_KEYS; i++) {
        uint64_t value = option_number(option_find(keys[i]), conf);
        if (!conf_is_set(conf, keys[i])) {
            value = min_u64(value, units);
            text_format(settings[count++], SETTING_BYTES, "%s=%" PRIu64, keys[i], value);
        }
        units = divide_up(units, value);
        session->message_bytes = i == 0 ? value : session->message_bytes;
    }
    return count;
}

static int open_session(struct session *session, enum weir_role role, struct error *err)
{
    const struct broker_target *target = (const struct broker_target *)session->call->target;
    const char *settings[OPTIONS_MAX + SHAPE_KEYS + 2] = { NULL };
    char shape[SHAPE_KEYS][SETTING_BYTES];
    size_t count =
        role == WEIR_SENDER || role == WEIR_RECEIVER ? fit_shape(session, target->conf, shape) : 0;
    for (size_t i = 0; i < count; i++)
        settings[i] = shape[i];
    /* The user's own settings come later, and win. */
    if (session->call->object->bytes <= INLINE_BYTES_MAX)
        settings[count++] = "sender_to_broker.transfer_mode=rpc_inline";
    for (size_t i = 0; i < target->setting_count; i++)
        settings[count + i] = target->settings[i];
    const struct weir_options wanted = { .size = sizeof(wanted),
                                         .role = role,
                                         .stream = session->call->object->name,
                                         .settings = settings };
    return explain(weir_open(&session->handle, &wanted, 0), err);
}

static int close_session(struct session *session, int status, struct error *err)
{
    int result = WEIR_OK;
    while (status == 0 && should_repeat(session, result = weir_stop(session->handle, WAIT_MS)))
        continue;
    status = status < 0 ? status : explain(result, err);
    weir_close(session->handle, 0);
    return status;
}

static int send_object(struct session *session, struct error *err)
{
    const struct object *object = session->call->object;
    int result = WEIR_OK;
    for (uint64_t offset = 0; offset < object->bytes; offset += session->message_bytes) {
        struct weir_message message = { 0 };
        uint64_t bytes = min_u64(object->bytes - offset, session->message_bytes);
        while (
            should_repeat(session, result = weir_loan(session->handle, &message, bytes, WAIT_MS)))
            continue;
        if (result < 0)
            return explain(result, err);
        object_fill(object, offset, message.data, bytes);
        while (should_repeat(session, result = weir_send(session->handle, &message, 0, WAIT_MS)))
            continue;
        if (result < 0 || *session->call->is_cancelled)
            return explain(result < 0 ? result : WEIR_TIMEOUT, err);
    }
    while (should_repeat(session, result = weir_end(session->handle, WAIT_MS)))
        continue;
    return explain(result, err);
}

static int receive(struct session *session, struct weir_message *message)
{
    int result = WEIR_OK;
    while (should_repeat(session, result = weir_receive(session->handle, message, WAIT_MS)))
        continue;
    return *session->call->is_cancelled ? WEIR_TIMEOUT : result;
}

static int receive_object(struct session *session, struct error *err)
{
    const struct object *object = session->call->object;
    struct weir_message message = { 0 };
    uint64_t offset = 0;
    int result = WEIR_OK;
    while ((result = receive(session, &message)) == WEIR_OK) {
        if (object_verify(object, offset, message.data, message.bytes, err) < 0)
            return error_code(err);
        offset += message.bytes;
        weir_acknowledge(session->handle, &message);
        weir_release(session->handle, &message);
    }
    return result == WEIR_END ? object_verify_size(object, offset, err) : explain(result, err);
}

static int find_in_list(struct session *session, struct error *err)
{
    struct weir_message answer = { 0 };
    char quoted[NAME_BYTES + 2];
    if (explain(receive(session, &answer), err) < 0)
        return error_code(err);
    text_format(quoted, sizeof(quoted), "\"%s\"", session->call->object->name);
    return memmem(answer.data, answer.bytes, quoted, strlen(quoted)) != NULL
               ? 0
               : error_set(err, -ENOENT, "it is missing from the broker's streams");
}

static int check_status(struct session *session, struct error *err)
{
    struct weir_message answer = { 0 };
    if (explain(receive(session, &answer), err) < 0)
        return error_code(err);
    json_t *status = json_loadb(answer.data, answer.bytes, 0, NULL);
    uint64_t bytes = json_find_count(status, "end.offset");
    json_decref(status);
    return object_verify_size(session->call->object, bytes, err);
}

static int await_answer(struct session *session, struct error *err)
{
    struct weir_message answer = { 0 };
    return explain(receive(session, &answer), err);
}

static int perform(const struct call *call, enum weir_role role,
                   int (*use)(struct session *session, struct error *err), struct error *err)
{
    struct session session = { .call = call };
    return open_session(&session, role, err) < 0 ? error_code(err)
                                                 : close_session(&session, use(&session, err), err);
}

static int put(const struct call *call, struct error *err)
{
    return perform(call, WEIR_SENDER, send_object, err);
}

static int get(const struct call *call, struct error *err)
{
    return perform(call, WEIR_RECEIVER, receive_object, err);
}

static int list(const struct call *call, struct error *err)
{
    return perform(call, WEIR_LIST, find_in_list, err);
}

static int look_up(const struct call *call, struct error *err)
{
    return perform(call, WEIR_STAT, check_status, err);
}

static int erase(const struct call *call, struct error *err)
{
    return perform(call, WEIR_DELETE, await_answer, err);
}

static void destroy(struct target *base, bool keeps_objects)
{
    struct broker_target *target = (struct broker_target *)base;
    for (size_t i = 0; i < target->setting_count; i++)
        free(target->settings[i]);
    json_decref(base->facts);
    free(target);
}

bool broker_target_takes(const char *key)
{
    static const char *const prefixes[] = {
        "pipeline.",       "sender_to_broker.", "broker_to_receiver.", "broker.address",
        "cluster.brokers", "sender.bind",       "receiver.bind",       "receiver.concurrent_",
        "sender.cores",    "receiver.cores",
    };
    bool is_taken = false;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        is_taken |= strncmp(key, prefixes[i], strlen(prefixes[i])) == 0;
    return is_taken && strcmp(key, "pipeline.stream") != 0 &&
           strcmp(key, "pipeline.total_data_bytes") != 0;
}

struct target *broker_target_create(const struct conf *conf)
{
    struct broker_target *target = allocate(1, sizeof(*target));
    target->target = (struct target){ .perform = { put, get, list, look_up, erase },
                                      .destroy = destroy,
                                      .facts = json_object() };
    target->conf = conf;
    for (size_t i = 0; i < option_count; i++) {
        const struct setting *setting = &conf->settings[i];
        size_t size = strlen(options[i].name) + strlen(setting->text) + sizeof("=");
        if (setting->origin != NULL && broker_target_takes(options[i].name))
            target->settings[target->setting_count++] =
                text_format(allocate(size, 1), size, "%s=%s", options[i].name, setting->text);
    }
    return &target->target;
}
