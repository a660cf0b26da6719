#include "client/sender/schedule.h"

#include "base/clock.h"

static void on_due(struct timer *timer)
{
    struct schedule *schedule = OWNER_OF(timer, struct schedule, timer);
    task_defer(schedule->core, schedule->wake);
}

void schedule_init(struct schedule *schedule)
{
    timer_init(&schedule->timer, on_due);
    schedule->timer.is_exact = true; /* or its lateness would count as the pipeline's */
}

void schedule_destroy(struct schedule *schedule)
{
    timer_cancel(schedule->core, &schedule->timer);
}

void schedule_start(struct schedule *schedule, uint64_t offset, uint64_t now_ns)
{
    if (schedule->start_ns != 0)
        return;
    schedule->start_ns = now_ns;
    schedule->start_offset = offset;
    task_defer(schedule->core, schedule->wake);
}

uint64_t schedule_due_ns(const struct schedule *schedule, uint64_t offset)
{
    const struct sender_conf *conf = schedule->conf;
    if (conf->rate == UNLIMITED)
        return 0;
    uint64_t bytes = offset - min_u64(offset, schedule->start_offset);
    bytes -= conf->burst > 0 ? bytes % conf->burst : 0;
    double delay_ns = (double)bytes * (double)SECOND / (double)conf->rate;
    return schedule->start_ns + (delay_ns < (double)INT64_MAX ? (uint64_t)delay_ns : INT64_MAX);
}

enum schedule_answer schedule_ask(struct schedule *schedule, uint64_t offset, bool is_alone)
{
    const struct sender_conf *conf = schedule->conf;
    if (conf->rate == UNLIMITED && (conf->duration_ns == FOREVER || schedule->start_ns == 0))
        return SCHEDULE_GO;
    if (schedule->start_ns == 0)
        return is_alone ? SCHEDULE_GO : SCHEDULE_WAIT;
    uint64_t now_ns = core_now(schedule->core);
    uint64_t due_ns = schedule_due_ns(schedule, offset);
    uint64_t end_ns = clock_after(schedule->start_ns, conf->duration_ns);
    if (now_ns >= end_ns)
        return SCHEDULE_OVER;
    if (due_ns <= now_ns)
        return SCHEDULE_GO;
    uint64_t wake_ns = min_u64(due_ns, end_ns);
    if (!list_is_linked(&schedule->timer.node) || schedule->timer.due_ns != wake_ns)
        timer_set(schedule->core, &schedule->timer, wake_ns);
    return SCHEDULE_WAIT;
}
