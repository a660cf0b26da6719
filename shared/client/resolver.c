#include "client/resolver.h"

#include <stdlib.h>

#include "client/lookup.h"

struct resolver_job {
    struct job job;
    struct resolver *resolver; /* NULL once that has been destroyed */
    struct resolver_rail *rail;
    struct lookup lookup;
};

static void look_up(struct job *job)
{
    lookup_run(&OWNER_OF(job, struct resolver_job, job)->lookup);
}

static void move_to_front(struct address_list *list, unsigned index)
{
    const struct address moved = list->items[index];
    memmove(&list->items[1], &list->items[0], index * sizeof(moved));
    list->items[0] = moved;
}

/* Or a first address that is silent would cost every reconnection a whole pipeline.peer_timeout. */
static void prefer(struct lookup *lookup, const struct address *good)
{
    for (unsigned i = 1; i < lookup->remotes.count; i++) {
        if (address_is_same_host(&lookup->remotes.items[i], good)) {
            move_to_front(&lookup->remotes, i);
            move_to_front(&lookup->locals, i);
        }
    }
}

static void on_looked_up(struct job *done)
{
    struct resolver_job *job = OWNER_OF(done, struct resolver_job, job);
    if (job->resolver == NULL) {
        free(job);
        return;
    }
    prefer(&job->lookup, &job->rail->last_good);
    job->rail->running = NULL;
    job->rail->answer = job;
    job->rail->taken = 0;
    task_defer(job->resolver->core, job->resolver->wake);
}

/* Returns false if there is no memory for it. */
static bool start_lookup(struct resolver *resolver, unsigned index)
{
    const struct destination *destination = resolver->destination;
    struct resolver_rail *rail = &resolver->rails[index];
    if (rail->running != NULL)
        return true;
    struct resolver_job *job = rail->answer != NULL ? rail->answer : calloc(1, sizeof(*job));
    if (job == NULL)
        return false;
    job->job = (struct job){ .work = look_up, .done = on_looked_up };
    job->resolver = resolver;
    job->rail = rail;
    job->lookup.transport = destination->plan.transport;
    job->lookup.remote = *rail_plan_remote(&destination->plan, index);
    memcpy(job->lookup.bind, destination->binds[index], HOST_BYTES);
    job->lookup.probes = true;
    rail->answer = NULL;
    rail->running = job;
    core_offload(resolver->core, &job->job);
    return true;
}

void resolver_refresh(struct resolver *resolver)
{
    /* What cannot be started here is tried again, and reported, by resolver_take(). */
    for (unsigned i = 0; i < RAILS_MAX; i++)
        if (resolver->rails[i].is_named)
            start_lookup(resolver, i);
}

bool resolver_is_busy(const struct resolver *resolver)
{
    for (unsigned i = 0; i < RAILS_MAX; i++)
        if (resolver->rails[i].running != NULL)
            return true;
    return false;
}

bool resolver_has_more(const struct resolver *resolver, unsigned rail)
{
    const struct resolver_job *answer = resolver->rails[rail].answer;
    return answer != NULL && resolver->rails[rail].taken < answer->lookup.remotes.count;
}

static void plan_next(struct resolver *resolver, unsigned index)
{
    const struct resolver_rail *rail = &resolver->rails[index];
    resolver->plan.remotes.items[index] = rail->answer->lookup.remotes.items[rail->taken];
    resolver->plan.locals.items[index] = rail->answer->lookup.locals.items[rail->taken];
}

void resolver_fill_plan(struct resolver *resolver)
{
    for (unsigned i = 0; i < RAILS_MAX; i++)
        if (resolver_has_more(resolver, i))
            plan_next(resolver, i);
}

int resolver_take(struct resolver *resolver, unsigned index, struct error *err)
{
    struct resolver_rail *rail = &resolver->rails[index];
    if (!rail->is_named)
        return 0;
    if (resolver_has_more(resolver, index)) {
        plan_next(resolver, index);
        rail->taken++;
        return 0;
    }
    if (rail->answer != NULL && rail->taken == 0) {
        rail->taken = 1;
        *err = rail->answer->lookup.error;
        return error_code(err);
    }
    return error_system(err, start_lookup(resolver, index) ? -EINPROGRESS : -ENOMEM,
                        "cannot look up \"%s\"", resolver->plan.remotes.items[index].host);
}

void resolver_note_good(struct resolver *resolver, unsigned rail)
{
    resolver->rails[rail].last_good = *rail_plan_remote(&resolver->plan, rail);
}

static int renew(void *owner, unsigned rail, struct error *err)
{
    return resolver_take(owner, rail, err);
}

void resolver_init(struct resolver *resolver)
{
    struct rail_plan *plan = &resolver->plan;
    *plan = resolver->destination->plan;
    plan->renew = renew;
    plan->owner = resolver;
    for (unsigned i = 0; i < rail_plan_count(plan); i++) {
        const struct address *local = rail_plan_local(plan, i);
        resolver->rails[i].is_named = address_is_name(rail_plan_remote(plan, i)) ||
                                      (local != NULL && !address_is_resolved(local));
    }
}

void resolver_destroy(struct resolver *resolver)
{
    for (struct resolver_rail *rail = resolver->rails; rail < resolver->rails + RAILS_MAX; rail++) {
        if (rail->running != NULL)
            rail->running->resolver = NULL;
        free(rail->answer);
    }
}
