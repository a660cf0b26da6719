/* Turns the library's errors into results, and keeps each thread's last one. */
#include "libweir/handle.h"

static _Thread_local struct {
    struct weir_error error;
    char text[2 * ERROR_TEXT_BYTES + 256];
} last;

const struct weir_error *weir_last_error(void)
{
    last.error.text = last.text;
    return &last.error;
}

const char *weir_version(void)
{
    return WEIR_VERSION;
}

static enum weir_result result_of(int code)
{
    switch (-code) {
    case ENODATA:
        return WEIR_END;
    case ERROR_INCOMPLETE:
        return WEIR_INCOMPLETE;
    case ETIME:
        return WEIR_TIMEOUT;
    case EINVAL:
        return WEIR_MISUSE;
    case ENOMEM:
    case EAGAIN:
    case EMFILE:
    case ENFILE:
        return WEIR_NO_MEMORY;
    case ENOBUFS:
        return WEIR_NO_BUFFER;
    case ERROR_TOO_LARGE:
        return WEIR_TOO_LARGE;
    case ERROR_CONFLICT:
        return WEIR_SETTINGS;
    case ERROR_AWAY:
        return WEIR_AWAY;
    case ECHILD:
        return WEIR_FORKED;
    default:
        return WEIR_REFUSED;
    }
}

/* The library prints nothing, so a timeout is where a program learns what the client is doing. */
int handle_report(weir_handle *handle, const struct error *err, enum weir_fate fate)
{
    last.error = (struct weir_error){ result_of(err->code), fate, last.text };
    last.text[0] = '\0';
    if (handle != NULL && handle->role != &request_role)
        text_format(last.text, sizeof(last.text), "stream %s: ", handle->conf.pipeline.stream);
    text_append(last.text, sizeof(last.text), "%s", err->text);
    if (handle != NULL && err->code == -ETIME) {
        pthread_mutex_lock(&handle->news_lock);
        if (handle->news[0] != '\0')
            text_append(last.text, sizeof(last.text), " (the last news was: %s)", handle->news);
        pthread_mutex_unlock(&handle->news_lock);
    }
    return last.error.result;
}

int handle_misuse(const char *text)
{
    struct error err;
    error_format(&err, -EINVAL, "%s", text);
    return handle_report(NULL, &err, WEIR_NOT_STORED);
}

int handle_enter(weir_handle *handle, const struct handle_role *role)
{
    struct error err;
    if (handle == NULL)
        return handle_misuse("the handle is NULL");
    if (handle->role == NULL)
        error_format(&err, -ECHILD,
                     "this handle was opened before a fork, and is the parent's; open another");
    else if (role != NULL && role != handle->role)
        error_format(&err, -EINVAL, "this call is for a %s, and the handle is a %s", role->noun,
                     handle->role->noun);
    else
        err.code = 0;
    if (err.code != 0)
        return handle_report(NULL, &err, WEIR_NOT_STORED);
    monitor_lock(&handle->monitor);
    return WEIR_OK;
}

int handle_leave(weir_handle *handle, int status, const struct error *err, enum weir_fate fate)
{
    monitor_unlock(&handle->monitor);
    return status < 0 ? handle_report(handle, err, fate) : WEIR_OK;
}
