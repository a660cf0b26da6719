/* What a loop does when it runs out of work, under each setting of pipeline.poll. */
#include "reactor/loop.h"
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sleep_always_arms_busy_never_does_and_adaptive_learns_not_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
