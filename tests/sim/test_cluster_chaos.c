/*
 * Carries streams through a cluster while everything goes wrong that it is meant to survive. Faults
 * overlap, since each lasts until a later round happens to mend it. Once all are mended, every
 * stream must finish, and its replicas must become alike.
 */
#include "sim/cluster_story.h"

#define ROUNDS_MAX 16
#define SWAPS_AT_ONCE_MAX 100
#define SWAPS_A_SECOND_MAX 10
#define PATIENCE_NS (300 * SECOND)

/* Mostly while data or a change of the record is on its way, and else until timeouts have passed.
 */
static void let_time_pass(struct sim *sim)
{
    uint64_t swap_count = sim->etcd->swap_count;
    uint64_t end_ns = sim->now_ns + 3 * SECOND;
    uint64_t style = sim_random(sim, 4);
    if (style == 0)
        sim_run_for(sim, sim_random(sim, PICK(sim, 100 * MILLISECOND, SECOND, 5 * SECOND)));
    while (style == 1 && sim->etcd->swap_count == swap_count && sim->now_ns < end_ns)
        sim_step(sim);
    for (uint64_t steps = sim_random(sim, PICK(sim, 3, 30, 100, 400, 1000));
         steps > 0 && sim->now_ns < end_ns; steps--)
        sim_step(sim);
}

/* Brokers that undo each other's changes would do so as fast as etcd answers. */
static void check_promises(struct sim *sim)
{
    sim_check_cluster_promises(sim);
    if (sim->etcd->swap_count > SWAPS_AT_ONCE_MAX + sim->now_ns / SECOND * SWAPS_A_SECOND_MAX)
        sim_fail(sim, "etcd is swamped");
}

static void inject_faults(struct story *story)
{
    for (uint64_t left = 1 + sim_random(story->sim, ROUNDS_MAX); left > 0; left--) {
        let_time_pass(story->sim);
        story_mend_some(story);
        story_add_fault(story);
    }
    let_time_pass(story->sim);
    story_mend_all(story);
}

static void run_until_over(struct story *story)
{
    struct sim *sim = story->sim;
    uint64_t start_ns = sim->now_ns;
    while (story_start_brokers(story), story_start_clients(story), !story_is_over(story)) {
        if (sim->now_ns - start_ns > PATIENCE_NS)
            sim_fail(sim, "it hangs");
        if (sim->now_ns - start_ns > PATIENCE_NS / 10)
            story_restart_robbed(story);
        sim_run_for(sim, 250 * MILLISECOND);
    }
}

static void run_story(uint64_t seed)
{
    struct story story;
    story_begin(&story, seed);
    story.sim->after_step = check_promises;
    inject_faults(&story);
    run_until_over(&story);
    story_check_outcome(&story);
    story_restart_robbed(&story);
    sim_run_until_whole(story.sim);
    sim_check_cluster_promises(story.sim);
    sim_destroy(story.sim);
}

static void a_cluster_outlasts_every_fault(void **state)
{
    run_seeds(100, run_story);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_cluster_outlasts_every_fault) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
