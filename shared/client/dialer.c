#include "client/dialer.h"

#include "base/clock.h"
#include "base/diag.h"

#define FIRST_REST_NS (10 * MILLISECOND)
#define LONGEST_REST_NS (500 * MILLISECOND)
#define LASTING_NS SECOND
/* A cluster's rounds rest less, since each rest may add to a failover. */
#define LONGEST_CLUSTER_REST_NS (250 * MILLISECOND)
/* How long one broker of several has for its first word, until a round finds them all slower. */
#define ANSWER_NS (750 * MILLISECOND)
/* What a failover may take, beyond pipeline.peer_timeout. */
#define FAILOVER_NS (2 * SECOND)
#define REPEATS_MAX 3
#define NO_POSITION UINT64_MAX

/* How an attempt has ended, beside its error. */
struct verdict {
    bool has_worked;
    bool blames_rail;  /* so the next attempt takes another */
    bool is_trouble;   /* a broker that is yet to start is none; one that cannot serve is */
    bool is_moved;     /* a cluster's broker has asked for a new link, and will say where to */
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
        .answer_ns = ANSWER_NS,
        .resolver = { .core = setup->link.core,
                      .destination = setup->destination,
                      .wake = setup->wake },
        .key_reader = { setup->link.core, setup->link.conf, .wake = setup->wake },
    };
    contacts_init(&dialer->contacts, setup->destination);
    resolver_init(&dialer->resolver);
    timer_init(&dialer->rest, on_rested);
}

void dialer_destroy(struct dialer *dialer)
{
    timer_cancel(dialer->setup.link.core, &dialer->rest);
    resolver_destroy(&dialer->resolver);
    key_reader_destroy(&dialer->key_reader);
    contacts_destroy(&dialer->contacts);
}

/* The destination's own rails keep their resolver, which knows the address that worked last. */
static int turn_to_broker(struct dialer *dialer, struct error *err)
{
    struct resolver *resolver = &dialer->resolver;
    const struct destination *way = NULL;
    int status = contacts_ask(&dialer->contacts, &way, err);
    if (way != dialer->setup.destination || resolver->destination != way) {
        resolver_destroy(resolver);
        *resolver = (struct resolver){ resolver->core, way, .wake = resolver->wake };
        resolver_init(resolver);
    }
    dialer->rail = contacts_current(&dialer->contacts)->rail % rail_plan_count(&resolver->plan);
    return status;
}

static int begin_attempt(struct dialer *dialer, struct error *err)
{
    if (!dialer->is_trying) {
        dialer->since_ns = core_now(dialer->setup.link.core);
        dialer->until_ns = clock_after(dialer->since_ns, dialer->setup.timeout_ns);
    }
    dialer->is_trying = dialer->is_in_attempt = true;
    dialer->dialed_count = 0;
    dialer->refusal.code = 0;
    if (turn_to_broker(dialer, err) < 0)
        return error_code(err);
    resolver_refresh(&dialer->resolver);
    if (dialer->has_dialed && !dialer->is_redirected)
        key_reader_start(&dialer->key_reader);
    dialer->has_dialed = true;
    return 0;
}

static void begin_round(struct dialer *dialer)
{
    contacts_begin_round(&dialer->contacts);
    dialer->was_led_on = dialer->is_cause_trouble = dialer->has_met_silence = false;
    dialer->cause.code = 0;
}

/* The next attempt is due at once, and has the whole timeout. */
static void start_afresh(struct dialer *dialer)
{
    dialer->is_trying = dialer->is_in_attempt = dialer->is_redirected = false;
    dialer->failures = 0;
    dialer->rest_ns = 0;
    dialer->answer_ns = ANSWER_NS;
    begin_round(dialer);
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

static int check_may_retry(const struct dialer *dialer, struct error *loss)
{
    if (dialer->repeats == REPEATS_MAX)
        return error_prefix(loss, "%d times in the same place", REPEATS_MAX);
    return error_retry(loss->code) == RETRY_NEVER ? error_code(loss) : 0;
}

/* However short the timeout is, a cluster that answers is given the time to fail over. */
static uint64_t give_up_at(const struct dialer *dialer)
{
    uint64_t failover_ns = dialer->setup.link.conf->peer_timeout_ns + FAILOVER_NS;
    return max_u64(dialer->until_ns,
                   dialer->was_led_on ? clock_after(dialer->since_ns, failover_ns) : 0);
}

/* A trouble that stays the same is reported once for each rail. A cluster's moves are none. */
static void report(struct dialer *dialer, const struct error *loss, struct verdict verdict)
{
    int *last_code = &dialer->last_codes[dialer_has_choice(dialer) ? 0 : dialer->rail];
    bool warns = (verdict.has_worked || verdict.is_trouble) && loss->code != -ERROR_REJOIN;
    if (loss->code == -ERROR_REJOIN && dialer->was_led_on)
        return;
    if (!dialer->setup.is_quiet && (verdict.has_worked || loss->code != *last_code))
        diag_print(warns ? DIAG_WARNING : DIAG_INFO, "stream %s: %s; trying again",
                   dialer->setup.link.conf->stream, loss->text);
    *last_code = loss->code;
}

static void rest(struct dialer *dialer)
{
    struct core *core = dialer->setup.link.core;
    dialer->rest_ns =
        min_u64(max_u64(2 * dialer->rest_ns, FIRST_REST_NS),
                dialer_has_choice(dialer) ? LONGEST_CLUSTER_REST_NS : LONGEST_REST_NS);
    timer_set(core, &dialer->rest, min_u64(core_now(core) + dialer->rest_ns, give_up_at(dialer)));
}

static void go_on_at_once(struct dialer *dialer)
{
    task_defer(dialer->setup.link.core, dialer->setup.wake);
}

static int give_up(struct dialer *dialer, const struct error *loss)
{
    start_afresh(dialer);
    return error_code(loss);
}

/* `loss` is how the round's last attempt has ended, and then how the round has. */
static int end_round(struct dialer *dialer, struct error *loss)
{
    if (dialer->cause.code != 0)
        *loss = dialer->cause;
    bool is_unanswered =
        dialer_has_choice(dialer) && !dialer->was_led_on && !dialer->is_cause_trouble;
    if (is_unanswered)
        error_format_prefix(loss, "none of the cluster's brokers answers");
    if (is_unanswered && dialer->has_met_silence &&
        dialer->answer_ns < dialer->setup.link.conf->peer_timeout_ns)
        dialer->answer_ns *= 2;
    dialer->has_missed |= loss->code != -ERROR_REJOIN || !dialer->was_led_on;
    if (++dialer->failures >= rail_plan_count(&dialer->resolver.plan) &&
        core_now(dialer->setup.link.core) >= give_up_at(dialer)) {
        if (loss->code == -ERROR_REJOIN && dialer->was_led_on)
            error_format_prefix(loss, "the brokers do not agree where it is");
        loss->code = -ERROR_AWAY;
        return give_up(dialer, loss);
    }
    report(dialer, loss, (struct verdict){ .is_trouble = dialer->is_cause_trouble });
    rest(dialer);
    begin_round(dialer);
    return 0;
}

/* What a broker has said tells more than that another is down. */
static void note_cause(struct dialer *dialer, const struct error *loss, bool is_trouble)
{
    if (dialer->cause.code != 0 && (dialer->is_cause_trouble || !is_trouble) &&
        !dialer->is_redirected)
        return;
    dialer->cause = *loss;
    dialer->is_cause_trouble = is_trouble;
}

/* After a link that has worked. */
static void start_over(struct dialer *dialer, const struct error *loss, struct verdict verdict)
{
    dialer->has_missed = true;
    dialer->was_led_on = verdict.is_moved;
    report(dialer, loss, verdict);
    start_afresh(dialer);
    if (loss->code == -ERROR_REJOIN || loss->code == -ENETDOWN || !dialer_has_choice(dialer))
        return;
    contacts_current(&dialer->contacts)->is_asked = true;
    contacts_move_on(&dialer->contacts);
}

static int end_attempt(struct dialer *dialer, struct error *loss, struct verdict verdict)
{
    struct contacts *contacts = &dialer->contacts;
    dialer->is_in_attempt = false;
    count_repeats(dialer, loss->code, verdict);
    if (check_may_retry(dialer, loss) < 0)
        return give_up(dialer, loss);
    if (verdict.blames_rail)
        contacts_current(contacts)->rail = (uint8_t)(dialer->rail + 1);
    if (verdict.has_worked) {
        start_over(dialer, loss, verdict);
        return 0;
    }
    dialer->was_led_on |= verdict.is_moved;
    if (!verdict.is_moved)
        note_cause(dialer, loss, verdict.is_trouble);
    dialer->is_redirected = false;
    if (!verdict.is_moved && contacts_move_on(contacts)) {
        go_on_at_once(dialer);
        return 0;
    }
    int status = end_round(dialer, loss);
    if (!verdict.is_moved)
        contacts_move_on(contacts);
    return status;
}

/*
 * A broker that was asked in this round is down, or has redirected too. The next round starts with
 * another, which may know better.
 */
static int follow_redirect(struct dialer *dialer, const struct link *link, struct error *loss)
{
    struct contacts *contacts = &dialer->contacts;
    bool wants_rails = contacts_current(contacts)->is_seed;
    int index = contacts_learn(contacts, link->redirect, loss);
    if (index < 0)
        return end_attempt(dialer, loss,
                           (struct verdict){ .is_trouble = true, .position = NO_POSITION });
    dialer->is_in_attempt = false;
    dialer->was_led_on = true;
    dialer->is_redirected =
        !contacts->brokers[index].is_asked || (wants_rails && (unsigned)index == contacts->current);
    if (dialer->is_redirected) {
        contacts->current = (unsigned)index;
        go_on_at_once(dialer);
        return 0;
    }
    int status = end_round(dialer, loss);
    contacts_move_on(contacts);
    return status;
}

/*
 * A broker may redirect to one that it does not yet know to be silent. It knows after peer_timeout,
 * so one that it still names then is only slow.
 */
static bool is_worth_waiting_for(struct dialer *dialer)
{
    const struct contact *broker = contacts_current(&dialer->contacts);
    uint64_t silent_ns = core_now(dialer->setup.link.core) - broker->silent_ns;
    return !dialer_has_choice(dialer) || (dialer->is_redirected && broker->is_silent &&
                                          silent_ns >= dialer->setup.link.conf->peer_timeout_ns);
}

/* Until a rail has failed, a link starts on one that is nearest to the client's GPU. */
static void prefer_near_rails(struct dialer *dialer)
{
    struct rail_plan *plan = &dialer->resolver.plan;
    gpu_site_mark_rails(&dialer->setup.destination->gpu_site, plan);
    if (contacts_current(&dialer->contacts)->rail == 0)
        dialer->rail = rail_plan_first_near(plan);
}

static struct link *make_link(struct dialer *dialer, struct hello hello)
{
    if (contacts_current(&dialer->contacts)->is_seed && hello.role != PEER_OPERATOR)
        hello.features |= FEATURE_ALL_RAILS;
    struct link *link =
        link_dial(&dialer->setup.link, &dialer->resolver.plan, dialer->rail, &hello);
    if (link != NULL && !is_worth_waiting_for(dialer))
        link_limit_wait(link, dialer->answer_ns, dialer->is_asking_once);
    else if (link != NULL)
        link_limit_wait_for_rail(link, dialer->silences, dialer->is_asking_once);
    return link;
}

int dialer_dial(struct dialer *dialer, const struct hello *hello, struct link **link,
                struct error *err)
{
    static const struct verdict no_link = { false, true, true, .position = NO_POSITION };
    struct resolver *resolver = &dialer->resolver;
    *link = NULL;
    if (list_is_linked(&dialer->rest.node))
        return 0;
    if (!dialer->is_in_attempt && begin_attempt(dialer, err) < 0)
        return end_attempt(dialer, err, no_link);
    if (resolver_is_busy(resolver) || dialer->key_reader.running != NULL)
        return 0;
    resolver_fill_plan(resolver);
    if (dialer->dialed_count == 0)
        prefer_near_rails(dialer);
    if (resolver_take(resolver, dialer->rail, err) < 0)
        return err->code == -EINPROGRESS ? 0 : end_attempt(dialer, err, no_link);
    dialer->dialed_count++;
    if ((*link = make_link(dialer, *hello)) != NULL)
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

static void learn_from(struct dialer *dialer, const struct link *link)
{
    dialer->silences = link->why.code == -ETIMEDOUT ? dialer->silences + 1 : 0;
    if (link->why.code != -ETIMEDOUT || link->opened_ns != 0)
        contacts_current(&dialer->contacts)->is_silent = false;
    dialer->has_met_silence |= link->why.code == -ETIMEDOUT;
    if (link->why.code == -ETIMEDOUT)
        contacts_note_silence(&dialer->contacts, core_now(link->core));
    contacts_learn_all(&dialer->contacts, link->brokers);
}

int dialer_on_lost(struct dialer *dialer, const struct link *link, struct error *loss,
                   bool has_worked)
{
    bool was_answered = link->ending == ENDING_BY_PEER || link->ending == ENDING_BY_US;
    learn_from(dialer, link);
    if (link->redirect[0] != '\0' && loss->code == -ERROR_REJOIN)
        return follow_redirect(dialer, link, loss);
    if (awaits_new_key(link, loss->code))
        loss->code = -ERROR_AWAY;
    if (link->opened_ns != 0) {
        resolver_note_good(&dialer->resolver, dialer->rail);
    } else if (!has_worked && error_retry(loss->code) != RETRY_NEVER &&
               resolver_has_more(&dialer->resolver, dialer->rail)) {
        if (was_answered)
            dialer->refusal = *loss;
        go_on_at_once(dialer);
        return 0;
    } else if (link->ending == ENDING_NEVER_CONNECTED) {
        was_answered = sum_up(dialer, link, loss);
    }
    bool is_moved =
        loss->code == -ERROR_REJOIN && link->ending == ENDING_BY_PEER && dialer_has_choice(dialer);
    const struct verdict verdict = {
        .has_worked = has_worked,
        .is_moved = is_moved,
        .blames_rail = !was_answered,
        .is_trouble = was_answered,
        .position = loss->code == -ERROR_MISMATCH ? link->mismatch_position : NO_POSITION,
    };
    return end_attempt(dialer, loss, verdict);
}

void dialer_on_done(struct dialer *dialer, const struct link *link)
{
    learn_from(dialer, link);
    resolver_note_good(&dialer->resolver, dialer->rail);
    start_afresh(dialer);
}

void dialer_pass_on(const struct dialer *dialer, const struct link *link,
                    struct destination *destination)
{
    const struct contact *current = &dialer->contacts.brokers[dialer->contacts.current];
    if (link->brokers[0] == '\0' && !dialer_has_choice(dialer))
        return;
    text_format(destination->told, sizeof(destination->told), "%s %s",
                current->addresses != NULL ? current->addresses : address_format(&link->peer).text,
                link->brokers);
}

bool dialer_link_lasted(const struct link *link)
{
    return link->opened_ns != 0 && core_now(link->core) - link->opened_ns >= LASTING_NS;
}
