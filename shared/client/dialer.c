#include "client/dialer.h"

#include "base/clock.h"
#include "base/diag.h"

#define FIRST_REST_NS (10 * MILLISECOND)
#define LONGEST_REST_NS (500 * MILLISECOND)
#define LASTING_NS SECOND
#define REPEATS_MAX 3
#define NO_POSITION UINT64_MAX

/* How an attempt has ended, beside its error. */
struct verdict {
    bool has_worked;
    bool blames_rail;  /* so the next attempt takes another */
    bool is_trouble;   /* a broker that is yet to start is none; one that cannot serve is */
    uint64_t position; /* of a message that was wrong, or NO_POSITION */
};

static void on_rested(struct timer *timer)
{
    struct dialer *dialer = OWNER_OF(timer, struct dialer, rest);
    task_defer(dialer->setup.link.core, dialer->setup.wake);
}

void dialer_init(struct dialer *dialer, const struct dialer_setup *setup)
{
    *dialer = (struct dialer){
        .setup = *setup,
        .resolver = { .core = setup->link.core,
                      .destination = setup->destination,
                      .wake = setup->wake },
        .key_reader = { setup->link.core, setup->link.conf, .wake = setup->wake },
    };
    resolver_init(&dialer->resolver);
    timer_init(&dialer->rest, on_rested);
}

void dialer_destroy(struct dialer *dialer)
{
    timer_cancel(dialer->setup.link.core, &dialer->rest);
    resolver_destroy(&dialer->resolver);
    key_reader_destroy(&dialer->key_reader);
}

static void begin_attempt(struct dialer *dialer)
{
    if (!dialer->is_trying)
        dialer->until_ns = clock_after(core_now(dialer->setup.link.core), dialer->setup.timeout_ns);
    dialer->is_trying = dialer->is_in_attempt = true;
    dialer->dialed_count = 0;
    dialer->refusal.code = 0;
    resolver_refresh(&dialer->resolver);
    if (dialer->has_dialed)
        key_reader_start(&dialer->key_reader);
    dialer->has_dialed = true;
}

/* The next attempt is due at once, and has the whole timeout. */
static void start_afresh(struct dialer *dialer)
{
    dialer->is_trying = dialer->is_in_attempt = false;
    dialer->failures = 0;
    dialer->rest_ns = 0;
}

/* A wrong message has a position. Anything else repeats if no link has worked in between. */
static void count_repeats(struct dialer *dialer, int code, struct verdict verdict)
{
    if (verdict.has_worked && dialer->repeated_position == NO_POSITION)
        dialer->repeats = 0;
    if (error_retry(code) != RETRY_UNLESS_REPEATED)
        return;
    dialer->repeats = verdict.position == dialer->repeated_position ? dialer->repeats + 1 : 1;
    dialer->repeated_position = verdict.position;
}

static int check_may_go_on(const struct dialer *dialer, struct error *loss)
{
    if (dialer->repeats == REPEATS_MAX)
        return error_prefix(loss, "%d times in the same place", REPEATS_MAX);
    if (error_retry(loss->code) == RETRY_NEVER)
        return error_code(loss);
    if (dialer->failures < rail_plan_count(&dialer->resolver.plan) ||
        core_now(dialer->setup.link.core) < dialer->until_ns)
        return 0;
    loss->code = -ERROR_AWAY;
    return error_code(loss);
}

/* A trouble that stays the same is reported once for each rail. */
static void report(struct dialer *dialer, const struct error *loss, struct verdict verdict)
{
    int *last_code = &dialer->last_codes[dialer->rail];
    bool warns = (verdict.has_worked || verdict.is_trouble) && loss->code != -ERROR_REJOIN;
    if (!dialer->setup.is_quiet && (verdict.has_worked || loss->code != *last_code))
        diag_print(warns ? DIAG_WARNING : DIAG_INFO, "stream %s: %s; trying again",
                   dialer->setup.link.conf->stream, loss->text);
    *last_code = loss->code;
}

static void rest(struct dialer *dialer)
{
    struct core *core = dialer->setup.link.core;
    dialer->rest_ns = min_u64(max_u64(2 * dialer->rest_ns, FIRST_REST_NS), LONGEST_REST_NS);
    timer_set(core, &dialer->rest, min_u64(core_now(core) + dialer->rest_ns, dialer->until_ns));
}

static int end_attempt(struct dialer *dialer, struct error *loss, struct verdict verdict)
{
    dialer->is_in_attempt = false;
    dialer->has_missed = true;
    dialer->failures = verdict.has_worked ? 0 : dialer->failures + 1;
    count_repeats(dialer, loss->code, verdict);
    if (check_may_go_on(dialer, loss) < 0) {
        start_afresh(dialer);
        return error_code(loss);
    }
    report(dialer, loss, verdict);
    if (verdict.blames_rail)
        dialer->rail = (dialer->rail + 1) % rail_plan_count(&dialer->resolver.plan);
    if (verdict.has_worked)
        start_afresh(dialer);
    else
        rest(dialer);
    return 0;
}

int dialer_dial(struct dialer *dialer, const struct hello *hello, struct link **link,
                struct error *err)
{
    static const struct verdict no_link = { false, true, true, NO_POSITION };
    struct resolver *resolver = &dialer->resolver;
    *link = NULL;
    if (list_is_linked(&dialer->rest.node))
        return 0;
    if (!dialer->is_in_attempt)
        begin_attempt(dialer);
    if (resolver_is_busy(resolver) || dialer->key_reader.running != NULL)
        return 0;
    resolver_fill_plan(resolver);
    if (resolver_take(resolver, dialer->rail, err) < 0)
        return err->code == -EINPROGRESS ? 0 : end_attempt(dialer, err, no_link);
    dialer->dialed_count++;
    *link = link_dial(&dialer->setup.link, &resolver->plan, dialer->rail, hello);
    if (*link != NULL)
        return 0;
    error_format(err, -ENOMEM, NO_MEMORY_TEXT);
    return end_attempt(dialer, err, no_link);
}

/* For an attempt whose last address has not answered. Returns whether an earlier one has. */
static bool sum_up(const struct dialer *dialer, const struct link *link, struct error *loss)
{
    if (dialer->refusal.code != 0)
        *loss = dialer->refusal;
    else if (dialer->dialed_count > 1)
        error_format_prefix(loss, "none of the %u addresses of %s answers", dialer->dialed_count,
                            link->peer.host);
    return dialer->refusal.code != 0;
}

/* A key that was good may be half way through its replacement, here or at the broker. */
static bool awaits_new_key(const struct link *link, int code)
{
    return code == -ERROR_CONFLICT && !link->is_introduced && link->conf->key_path != NULL &&
           link->keyring->was_accepted;
}

int dialer_on_lost(struct dialer *dialer, const struct link *link, struct error *loss,
                   bool has_worked)
{
    bool was_answered = link->ending == ENDING_BY_PEER || link->ending == ENDING_BY_US;
    if (awaits_new_key(link, loss->code))
        loss->code = -ERROR_AWAY;
    if (link->opened_ns != 0) {
        resolver_note_good(&dialer->resolver, dialer->rail);
    } else if (!has_worked && error_retry(loss->code) != RETRY_NEVER &&
               resolver_has_more(&dialer->resolver, dialer->rail)) {
        if (was_answered)
            dialer->refusal = *loss;
        task_defer(link->core, dialer->setup.wake);
        return 0;
    } else if (link->ending == ENDING_NEVER_CONNECTED) {
        was_answered = sum_up(dialer, link, loss);
    }
    const struct verdict verdict = {
        .has_worked = has_worked,
        .blames_rail = !was_answered,
        .is_trouble = was_answered,
        .position = loss->code == -ERROR_MISMATCH ? link->mismatch_position : NO_POSITION,
    };
    return end_attempt(dialer, loss, verdict);
}

void dialer_on_done(struct dialer *dialer)
{
    resolver_note_good(&dialer->resolver, dialer->rail);
    start_afresh(dialer);
}

bool dialer_link_lasted(const struct link *link)
{
    return link->opened_ns != 0 && core_now(link->core) - link->opened_ns >= LASTING_NS;
}
