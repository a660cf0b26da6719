/* What a loop does when it runs out of work, under each setting of pipeline.poll; and its pools. */
#include "reactor/loop.h"
#include "reactor/mapping.h"
#include "reactor/workers.h"
#include "support/test.h"

/* A queue that has something as soon as it is armed, and else on every fourth look. */
static struct queue {
    struct core *core;
    struct poller poller;
    bool is_armed;
    unsigned misses;
    unsigned found_unarmed;
    unsigned found_armed;
} queue;

static bool look(struct poller *poller)
{
    if (!queue.is_armed && ++queue.misses < 4)
        return false;
    ++*(queue.is_armed ? &queue.found_armed : &queue.found_unarmed);
    queue.is_armed = false;
    queue.misses = 0;
    return true;
}

static void arm(struct poller *poller)
{
    queue.is_armed = true;
}

/* Turns until the queue has been served `count` times, or `unarmed` times without arming. */
static void serve(enum poll_mode mode, unsigned count, unsigned unarmed)
{
    struct error err;
    queue = (struct queue){ .poller = { .poll = look, .arm = arm } };
    list_init(&queue.poller.node);
    check_ok(loop_create(&queue.core, &err), &err);
    loop_seat(queue.core, &(struct seat){ *cpus_allowed(), *cpus_allowed(), NO_NUMA_NODE }, mode);
    loop_poll(queue.core, &queue.poller);
    while (queue.found_armed + queue.found_unarmed < count && queue.found_unarmed < unarmed)
        loop_turn(queue.core);
    loop_destroy(queue.core);
}

static void sleep_always_arms_busy_never_does_and_adaptive_learns_not_to(void **state)
{
    serve(POLL_SLEEP, 1000, 1000);
    assert_int_equal(queue.found_unarmed, 0);
    serve(POLL_BUSY, 1000, 1000);
    assert_int_equal(queue.found_armed, 0);
    serve(POLL_ADAPTIVE, 1000000, 100);
    assert_true(queue.found_armed > 0 && queue.found_unarmed == 100);
}

static void *map_and_use(void *argument)
{
    uint8_t mark = *(uint8_t *)argument;
    for (unsigned i = 0; i < 2000; i++) {
        struct region region = { .fd = -1 };
        struct error err;
        if (mapping_create(&region, 2 * MIB, true, NO_NUMA_NODE, &err) < 0)
            return argument;
        region.base[0] = mark;
        sched_yield();
        if (region.base[0] != mark)
            return argument;
        mapping_destroy(&region);
    }
    return NULL;
}

/* Without reserved huge pages, each pool is a second attempt. */
static void pools_that_cores_map_at_once_stay_their_own(void **state)
{
    uint8_t marks[] = { 1, 2, 3, 4 };
    pthread_t threads[COUNT_OF(marks)];
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        threads[i] = thread_start(map_and_use, &marks[i]);
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        void *failure = NULL;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sleep_always_arms_busy_never_does_and_adaptive_learns_not_to),
        cmocka_unit_test(pools_that_cores_map_at_once_stay_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
