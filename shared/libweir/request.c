/* A handle that asks the broker one thing, and gives the answer as one message of JSON text. */
#include <stdlib.h>

#include "libweir/handle.h"

struct asking {
    enum request request;
    struct destination broker;
    struct operator_client client;

    /* Under the monitor's lock. */
    bool is_done;
    struct error error;
    char *answer;
    bool is_taken;
};

static int create(weir_handle *handle, const struct weir_options *options, struct error *err)
{
    static const enum request requests[] = {
        [WEIR_LIST] = REQUEST_LIST, [WEIR_STAT] = REQUEST_STAT, [WEIR_DELETE] = REQUEST_DELETE
    };
    if (options->role == WEIR_DELETE && !conf_is_set(&handle->conf, "pipeline.stream"))
        return error_set(err, -ERROR_CONFLICT, "name the stream that is to be deleted");
    struct asking *asking = handle->client = calloc(1, sizeof(*asking));
    if (asking == NULL)
        return error_no_memory(err);
    asking->request = requests[options->role];
    return 0;
}

static void destroy(weir_handle *handle)
{
    struct asking *asking = handle->client;
    free(asking->answer);
    free(asking);
}

/* Takes the object, whose keys they are. */
static json_t *list_names(json_t *object)
{
    json_t *names = json_array();
    for (void *item = json_object_iter(object); item != NULL && names != NULL;
         item = json_object_iter_next(object, item)) {
        if (json_array_append_new(names, json_string(json_object_iter_key(item))) < 0) {
            json_decref(names);
            names = NULL;
        }
    }
    json_decref(object);
    return names;
}

static char *ask(struct asking *asking, const char *stream, struct error *err)
{
    json_t *answer = operator_ask(&asking->client, asking->request, stream, NULL, err);
    if (answer == NULL) {
        /* A broker's own errno values must not pass for the library's. */
        if (err->code != -ENOMEM)
            *err = client_outcome(err);
        return NULL;
    }
    if (asking->request == REQUEST_LIST)
        answer = list_names(answer);
    bool is_named = asking->request != REQUEST_STAT ||
                    json_object_set_new(answer, "name", json_string(stream)) == 0;
    char *text = answer != NULL && is_named ? json_dumps(answer, 0) : NULL;
    json_decref(answer);
    if (text == NULL)
        (void)error_no_memory(err);
    return text;
}

static void finish(weir_handle *handle, char *answer, const struct error *err)
{
    struct asking *asking = handle->client;
    monitor_lock(&handle->monitor);
    asking->is_done = true;
    asking->answer = answer;
    if (answer == NULL)
        asking->error = *err;
    monitor_signal(&handle->monitor);
    monitor_unlock(&handle->monitor);
}

static int start(weir_handle *handle, struct client_host host, struct error *err)
{
    struct asking *asking = handle->client;
    if (destination_read(&asking->broker, host.conf, (struct destination_keys){ 0 }, true, err) <
            0 ||
        handle_claim_devices(&asking->broker, err) < 0)
        return error_code(err);
    operator_init(&asking->client, host.core, host.conf, &asking->broker);
    char *answer = ask(asking, host.conf->pipeline.stream, err);
    operator_destroy(&asking->client);
    finish(handle, answer, err);
    host.on_done(host.owner, err);
    return 0;
}

static void fail(weir_handle *handle, const struct error *why)
{
    finish(handle, NULL, why);
}

static void cancel(weir_handle *handle)
{
    operator_cancel(&((struct asking *)handle->client)->client);
}

static void detach(weir_handle *handle)
{
}

static int await_answer(weir_handle *handle, struct deadline *deadline, struct error *err)
{
    const struct asking *asking = handle->client;
    while (!asking->is_done)
        if (monitor_wait(&handle->monitor, deadline, err) < 0)
            return error_code(err);
    if (asking->answer != NULL)
        return 0;
    *err = asking->error;
    return error_code(err);
}

static void get_progress(const weir_handle *handle, struct weir_progress *progress)
{
    *progress = (struct weir_progress){ 0 };
}

static void *take(weir_handle *handle, struct weir_message *message, size_t bytes,
                  struct deadline *deadline, struct error *err)
{
    struct asking *asking = handle->client;
    if (await_answer(handle, deadline, err) < 0)
        return NULL;
    if (asking->is_taken) {
        error_format(err, -ENODATA, "the answer has been given");
        return NULL;
    }
    asking->is_taken = true;
    *message = (struct weir_message){ .data = asking->answer, .bytes = strlen(asking->answer) };
    return asking;
}

const struct handle_role request_role = {
    .noun = "request",
    .counted_as = ROLE_RECEIVER,
    .create = create,
    .destroy = destroy,
    .start = start,
    .fail = fail,
    .cancel = cancel,
    .detach = detach,
    .await_start = await_answer,
    .stop = await_answer,
    .get_progress = get_progress,
    .take = take,
};
