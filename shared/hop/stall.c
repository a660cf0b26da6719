#include "hop/stall.h"

#include "base/diag.h"

#define SECONDS_BEFORE_SAYING 5

static void on_second(struct timer *timer)
{
    struct stall_watch *watch = OWNER_OF(timer, struct stall_watch, timer);
    uint64_t progress = cell_get(&watch->counters->progress);
    watch->still_seconds = progress == watch->progress ? watch->still_seconds + 1 : 0;
    watch->progress = progress;
    enum stall cause = watch->still_seconds > 0 ? watch->cause(watch) : STALL_NONE;
    watch->current = cause;
    counter_set(watch->counters, COUNTER_stall, cause);
    if (cause == STALL_NONE) {
        watch->reported = STALL_NONE;
    } else if (watch->still_seconds >= SECONDS_BEFORE_SAYING && cause != watch->reported) {
        watch->reported = cause;
        const char *detail = watch->detail != NULL ? watch->detail : "";
        diag_info("stream %s: nothing has moved for %" PRIu32 " s: %s%s%s", watch->stream,
                  watch->still_seconds, stall_defs[cause].meaning, detail[0] != '\0' ? "; " : "",
                  detail);
    }
    timer_set(watch->core, timer, core_now(watch->core) + SECOND);
}

int stall_read(const struct frame *frame, enum stall *cause, struct error *err)
{
    uint32_t value = 0;
    if (!frame_read(frame, &value, sizeof(value)))
        return frame_unexpected(frame, err);
    *cause = value < STALL_COUNT ? value : STALL_NONE;
    return 0;
}

void stall_watch_start(struct stall_watch *watch)
{
    watch->progress = cell_get(&watch->counters->progress);
    timer_init(&watch->timer, on_second);
    timer_set(watch->core, &watch->timer, core_now(watch->core) + SECOND);
}

void stall_watch_stop(struct stall_watch *watch)
{
    timer_cancel(watch->core, &watch->timer);
    counter_set(watch->counters, COUNTER_stall, STALL_NONE);
}
