#include "brokerd/common/context.h"

#include <stdarg.h>
#include <stdio.h>

const struct error broker_stopped = { -ERROR_AWAY, "the broker was stopped" };

void broker_dismiss(struct link *link)
{
    if (link != NULL)
        link_part(link, &broker_stopped);
}

int stream_charge(struct stream_context *stream, uint64_t bytes, const char *what,
                  struct error *err)
{
    struct budget *budget = stream->broker->setup.budget;
    stream->is_over_budget = !range_fits(stream->charged_bytes, bytes, budget->limit_bytes);
    if (budget_take(budget, bytes, what, err) < 0)
        return error_code(err);
    stream->charged_bytes += bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
    return 0;
}

void stream_refund(struct stream_context *stream, uint64_t bytes)
{
    budget_return(stream->broker->setup.budget, bytes);
    stream->charged_bytes -= bytes;
    counter_set_pool(stream->counters, stream->charged_bytes);
}

int stream_judge_shortage(const struct stream_context *stream, struct memory_need need,
                          const char *what, struct error *err)
{
    const struct broker_setup *setup = &stream->broker->setup;
    if (err->code == -ERROR_SHORTAGE && budget_check_fit(setup->budget, need.bytes, what, err) == 0)
        budget_check_fit(setup->locked, need.pinned_bytes, what, err);
    return error_code(err);
}

void stream_report(const struct stream_context *stream, enum diag_level level, const char *format,
                   ...)
{
    char text[2 * ERROR_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    diag_print(level, "stream %s: %s", stream->name, text);
}

void stream_tell(const struct stream_context *stream, struct link *link, const char *news)
{
    char text[ERROR_TEXT_BYTES];
    link_notify(link, text_format(text, sizeof(text), "stream %s: the broker says: %s",
                                  stream->name, news));
}

void stream_tell_stall(const struct stream_context *stream, struct link *link, enum stall *told)
{
    uint32_t cause = stream->stall;
    if (cause == *told || !link_is_open(link))
        return;
    link_send(link, FRAME_STALL, &cause, sizeof(cause));
    *told = cause;
}
