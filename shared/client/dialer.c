#include "client/dialer.h"

#include "base/clock.h"
#include "base/diag.h"

#define FIRST_REST_NS (10 * MILLISECOND)
#define LONGEST_REST_NS (500 * MILLISECOND)
#define LASTING_NS SECOND
#define REPEATS_MAX 3
#define NO_POSITION UINT64_MAX

static void on_rested(struct timer *timer)
{
    struct redial *redial = OWNER_OF(timer, struct redial, rest);
    task_defer(redial->core, redial->wake);
}

void redial_init(struct redial *redial)
{
    timer_init(&redial->rest, on_rested);
}

void redial_destroy(struct redial *redial)
{
    timer_cancel(redial->core, &redial->rest);
}

bool redial_take_turn(struct redial *redial)
{
    if (list_is_linked(&redial->rest.node))
        return false;
    if (!redial->is_trying)
        redial->until_ns = clock_after(core_now(redial->core), redial->conf->reconnect_timeout_ns);
    redial->is_trying = true;
    return true;
}

bool redial_link_lasted(const struct link *link)
{
    return link->opened_ns != 0 && core_now(link->core) - link->opened_ns >= LASTING_NS;
}

/* A wrong message has a position. Anything else repeats if no link has worked in between. */
static void count_repeats(struct redial *redial, const struct link *link, int code, bool has_worked)
{
    uint64_t position = code == -ERROR_MISMATCH ? link->mismatch_position : NO_POSITION;
    if (has_worked && redial->repeated_position == NO_POSITION)
        redial->repeats = 0;
    if (error_retry(code) != RETRY_UNLESS_REPEATED)
        return;
    redial->repeats = position == redial->repeated_position ? redial->repeats + 1 : 1;
    redial->repeated_position = position;
}

/* A peer that is yet to start is no trouble, but one that is there and cannot serve is. */
static enum diag_level level_of(const struct link *link, const struct error *loss, bool has_worked)
{
    bool is_trouble = has_worked || link->ending == ENDING_BY_PEER || link->ending == ENDING_BY_US;
    return is_trouble && loss->code != -ERROR_REJOIN ? DIAG_WARNING : DIAG_INFO;
}

bool redial_after(struct redial *redial, const struct link *link, struct error *loss,
                  bool has_worked)
{
    uint64_t now_ns = core_now(redial->core);
    int *last_code = &redial->last_codes[redial->rail];
    redial->failures = has_worked ? 0 : redial->failures + 1;
    count_repeats(redial, link, loss->code, has_worked);
    if (redial->repeats == REPEATS_MAX) {
        error_format_prefix(loss, "%d times in the same place", REPEATS_MAX);
        return false;
    }
    if (error_retry(loss->code) == RETRY_NEVER ||
        (redial->failures >= redial->rail_count && now_ns >= redial->until_ns))
        return false;
    if (link->ending == ENDING_LOST || link->ending == ENDING_NEVER_CONNECTED)
        redial->rail = redial->rail + 1 < redial->rail_count ? redial->rail + 1 : 0;
    if (has_worked || loss->code != *last_code)
        diag_print(level_of(link, loss, has_worked), "stream %s: %s; trying again",
                   redial->conf->stream, loss->text);
    *last_code = loss->code;
    redial->is_trying = !has_worked;
    if (has_worked) {
        redial->rest_ns = 0;
        return true;
    }
    redial->rest_ns = min_u64(max_u64(2 * redial->rest_ns, FIRST_REST_NS), LONGEST_REST_NS);
    timer_set(redial->core, &redial->rest, min_u64(now_ns + redial->rest_ns, redial->until_ns));
    return true;
}
