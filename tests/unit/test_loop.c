/* What a loop does when it runs out of work, under each pipeline.poll; its pools; and its disk. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "reactor/files.h"
#include "reactor/loop.h"
#include "reactor/mapping.h"
#include "reactor/thread.h"
#include "reactor/transfer.h"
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
    loop_bind(queue.core, &(struct binding){ *cpus_allowed(), *cpus_allowed(), NO_NUMA_NODE },
              mode);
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
        if (mapping_create(&region, 2 * MIB, SHARING_NEEDED, NO_NUMA_NODE, &err) < 0)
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
    struct thread threads[COUNT_OF(marks)];
    struct error err;
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        check_ok(thread_start(&threads[i], map_and_use, &marks[i], &err), &err);
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        void *failure = NULL;
        pthread_join(threads[i].id, &failure);
        assert_null(failure);
    }
}

static void a_transfer_goes_on_where_it_stopped_and_a_sync_never_does(void **state)
{
    static uint8_t data[3 * BLOCK_BYTES];
    struct disk_io io = {
        .verb = DISK_WRITE,
        .parts = { { data, BLOCK_BYTES }, { data + BLOCK_BYTES, 2 * BLOCK_BYTES } },
        .part_count = 2,
    };
    assert_false(transfer_advance(&io, -EINTR));
    assert_false(transfer_advance(&io, -EAGAIN));
    assert_false(transfer_advance(&io, 2 * BLOCK_BYTES));
    assert_true(io.offset == 2 * BLOCK_BYTES && io.part_count == 1);
    assert_ptr_equal(io.parts[0].iov_base, data + 2 * BLOCK_BYTES);
    assert_true(transfer_advance(&io, BLOCK_BYTES) && io.result == 0);

    io = (struct disk_io){ .verb = DISK_SYNC };
    assert_true(transfer_advance(&io, -EINTR) && io.result == -EINTR);
}

/* A disk with 4 KiB sectors would refuse a read from there, and hide that the file is short. */
static void a_read_that_stops_within_a_block_has_met_the_end(void **state)
{
    static uint8_t data[BLOCK_BYTES];
    struct disk_io io = { .verb = DISK_READ, .parts = { { data, BLOCK_BYTES } }, .part_count = 1 };
    assert_true(transfer_advance(&io, 512) && io.result == -ENODATA);
}

/* That is the kind which a cluster's file system shows to its other hosts. */
static void a_log_folder_is_held_by_a_record_lock(void **state)
{
    char folder[] = "lock-XXXXXX";
    char path[64];
    struct flock found = { .l_type = F_RDLCK };
    struct error err;
    assert_non_null(mkdtemp(folder));
    assert_true(files_lock(folder, &err) >= 0);
    assert_int_equal(files_lock(folder, &err), -EBUSY);
    int fd = open(text_format(path, sizeof(path), "%s/.lock", folder), O_RDONLY | O_CLOEXEC);
    assert_int_equal(fcntl(fd, F_GETLK, &found), 0);
    close(fd);
    remove(path);
    remove(folder);
    assert_int_equal(found.l_type, F_WRLCK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sleep_always_arms_busy_never_does_and_adaptive_learns_not_to),
        cmocka_unit_test(pools_that_cores_map_at_once_stay_their_own),
        cmocka_unit_test(a_transfer_goes_on_where_it_stopped_and_a_sync_never_does),
        cmocka_unit_test(a_read_that_stops_within_a_block_has_met_the_end),
        cmocka_unit_test(a_log_folder_is_held_by_a_record_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
