#include "hop/redial.h"

#include "base/clock.h"
#include "base/diag.h"

#define FIRST_REST_NS (10 * MILLISECOND)
#define LONGEST_REST_NS (500 * MILLISECOND)
#define LASTING_NS SECOND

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

/* Trying again cures neither a refusal, nor a limit of this host's, nor data that is wrong. */
static bool is_worth_retrying(int code)
{
    static const int lasting[] = { EPROTO, EBADMSG, ENOMEM, EPERM, EOPNOTSUPP };
    for (size_t i = 0; i < COUNT_OF(lasting); i++)
        if (code == -lasting[i])
            return false;
    return error_can_pass(code);
}

bool redial_after(struct redial *redial, const struct link *link, const struct error *loss,
                  bool has_worked)
{
    uint64_t now_ns = core_now(redial->core);
    int *last_code = &redial->last_codes[redial->rail];
    redial->failures = has_worked ? 0 : redial->failures + 1;
    if (!is_worth_retrying(loss->code) ||
        (redial->failures >= redial->rail_count && now_ns >= redial->until_ns))
        return false;
    if (link->ending == ENDING_LOST || link->ending == ENDING_NEVER_CONNECTED)
        redial->rail = redial->rail + 1 < redial->rail_count ? redial->rail + 1 : 0;
    if (has_worked || loss->code != *last_code)
        diag_print(has_worked && loss->code != -ERROR_REJOIN ? DIAG_WARNING : DIAG_INFO,
                   "stream %s: %s; trying again", redial->conf->stream, loss->text);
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
