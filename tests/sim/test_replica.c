/* A log as a replica, with no broker around it: it is copied, cut back and repaired. */
#include "daemon/allocate.h"
#include "payload/generator.h"
#include "sim/disk.h"
#include "sim/stories.h"
#include "store/repair.h"
#include "store/scan.h"
#include "store/seek.h"

#define BATCH_COUNT 36
#define BATCH_BYTES (48 * KIB)
#define NONE SIZE_MAX

static const struct shape shape = { BATCH_BYTES, BATCH_BYTES, 4, .window = 4 };

struct planned {
    struct log_entry entry;
    struct batch batch;
    struct message table[4];
    struct buffer buffer;
};

/* The log's node is not among the simulation's, so only this file runs its tasks. */
static struct {
    struct sim *sim;
    struct sim_node *node;
    struct sim_core core;
    struct task wake;
    struct counters counters;
    struct log *log;
    struct planned batches[BATCH_COUNT];
    struct superblock primary;
} rig;

static struct mark mark_of(size_t index)
{
    return index > 0 ? rig.batches[index - 1].batch.end : (struct mark){ 0 };
}

static size_t index_of(struct mark mark)
{
    for (size_t i = 0; i <= BATCH_COUNT; i++)
        if (mark_equal(mark, mark_of(i)))
            return i;
    sim_fail(rig.sim, "no batch ends at %s", format_mark(mark).text);
}

/* Small ones share blocks, and large ones have their own. Each call cuts the same bytes anew. */
static void plan_batches(size_t first)
{
    static _Alignas(BLOCK_BYTES) uint8_t memory[BATCH_COUNT][BATCH_BYTES];
    for (size_t i = first; i < BATCH_COUNT; i++) {
        struct planned *planned = &rig.batches[i];
        struct batch *batch = &planned->batch;
        uint64_t bytes = PICK(rig.sim, 9, 300, 1500, 3900, 20000, 40000) + sim_random(rig.sim, 200);
        uint64_t budget = UINT64_MAX;
        planned->buffer.data = memory[i];
        generator_fill(memory[i], mark_of(i).offset, bytes);
        batch_reset(batch, planned->table);
        batch_set_payload(batch, &planned->buffer, bytes);
        batch_cut(batch, (uint32_t)divide_up(bytes, 1 + sim_random(rig.sim, 4)));
        batch_sum(batch, &(struct batch_scan){ 0 }, &budget);
        batch_set_mark(batch, mark_of(i));
        batch->time_ns = (i + 1) * SECOND;
    }
}

static void run_tasks(struct sim *sim)
{
    while (core_run_tasks(&rig.core.core))
        continue;
}

static void ignore_wake(struct task *task)
{
}

static void run_step(void)
{
    if (rig.sim->now_ns > 1000 * SECOND)
        sim_fail(rig.sim, "it hangs");
    run_tasks(rig.sim);
    sim_run_for(rig.sim, 200 * MICROSECOND);
}

static bool is_well(void)
{
    return !rig.node->is_dead && rig.log->error.code == 0;
}

static void await_idle(void)
{
    do {
        log_save_now(rig.log);
        run_step();
    } while (!log_is_idle(rig.log));
}

static void load(void)
{
    const struct log_setup setup = { &rig.core.core, &rig.node->conf.broker, &rig.wake,
                                     &rig.counters };
    struct folder folder;
    struct error err;
    rig.node->is_dead = false;
    sim_mount_init(&rig.core.mount, rig.sim->disk, &rig.core);
    sim_mount_lock(&rig.core.mount);
    check_ok(folder_init(&folder, &rig.core.mount.disk, SIM_LOG_DIR, "default", &err), &err);
    rig.log = require_memory(log_create(&setup));
    log_set_folder(rig.log, &folder, rig.core.mount.lock_file);
    log_start_loading(rig.log, NULL);
    while (rig.log->state == LOG_LOADING)
        run_step();
    await_idle();
    if (!rig.node->is_dead)
        check_ok(rig.log->error.code, &rig.log->error);
}

static void unload(void)
{
    log_close(rig.log);
    await_idle();
    log_destroy(rig.log);
    rig.core.mount.disk.ops->close(&rig.core.mount.disk, rig.core.mount.lock_file);
}

static void reload(void)
{
    rig.sim->disk->fatal_call = 0;
    unload();
    load();
}

static void begin(uint64_t seed)
{
    struct sim *sim = rig.sim = sim_create(seed, "%s", "");
    struct error err;
    rig.node = &sim->nodes[SIM_NODES_MAX - 1];
    *rig.node = (struct sim_node){ sim, sim->servers, .role = SIM_BROKER, .is_stopped = true };
    conf_init(&rig.node->conf);
    check_ok(conf_assign(&rig.node->conf, "broker.segment_size=96KiB", &err), &err);
    check_ok(conf_finish(&rig.node->conf, &err), &err);
    rig.core = (struct sim_core){ .node = rig.node };
    sim_init_core(&rig.core);
    task_init(&rig.wake, ignore_wake);
    sim->after_step = run_tasks;
    plan_batches(0);
    rig.primary = (struct superblock){ .id = { { 1, 2 } }, .shape = shape };
    rig.primary.extension.replica = (struct replica_state){
        .record = { 1, 1, 1, 1, .replicas = { 7, 8 }, .count = 2, .in_sync = 3 },
        .epochs = { 1, { { .epoch = 1 } } },
    };
    load();
}

static void end(void)
{
    rig.sim->disk->fatal_call = 0;
    unload();
    task_cancel(&rig.wake);
    conf_destroy(&rig.node->conf);
    sim_destroy(rig.sim);
}

static void cut_power_at(uint64_t call)
{
    rig.sim->disk->fatal_call = rig.sim->disk->call_count + call;
    rig.sim->disk->fatal_crash = sim_random(rig.sim, 4) > 0 ? CRASH_POWER_CUT : CRASH_KILL;
}

static void start_copy(size_t first)
{
    rig.primary.first = mark_of(first);
    log_start_copy(rig.log, &rig.primary);
    await_idle();
}

/* Leaves the log open. A few at a time share a write. */
static void append_until(size_t end)
{
    struct error err;
    if (rig.log->state == LOG_CLOSED)
        check_ok(log_open_copy(rig.log, shape, &err), &err);
    for (size_t i = index_of(rig.log->appended); i < end && is_well(); i++) {
        rig.batches[i].entry = (struct log_entry){ .batch = &rig.batches[i].batch };
        log_append(rig.log, &rig.batches[i].entry);
        while (is_well() && rig.log->durable.position < rig.log->appended.position &&
               (i + 1 == end || sim_random(rig.sim, 16) > 0) && (i % 4 == 3 || i + 1 == end))
            run_step();
    }
}

static void finish_copy(void)
{
    append_until(BATCH_COUNT);
    log_close(rig.log);
    await_idle();
    if (!is_well())
        return;
    rig.primary.durable = mark_of(BATCH_COUNT);
    rig.primary.has_ended = true;
    log_take_state(rig.log, &rig.primary);
    rig.log->superblock.extension.replica.is_partial = false;
    await_idle();
}

static void begin_with_copy(uint64_t seed)
{
    begin(seed);
    start_copy(0);
    finish_copy();
}

static void check_seek(size_t index)
{
    struct log_seek seek;
    log_seek_time(&seek, rig.log, rig.batches[index].batch.time_ns, &rig.wake);
    while (seek.is_running)
        run_step();
    check_ok(seek.error.code, &seek.error);
    assert_int_equal(index_of(seek.mark), index);
}

/* All of it is there and sound, and a search by time finds each batch. */
static void check_whole(size_t first)
{
    const struct survivor survivor = sim_disk_survivor(rig.sim);
    assert_int_equal(index_of(survivor.first), first);
    assert_int_equal(index_of(survivor.end), BATCH_COUNT);
    assert_int_equal(index_of(rig.log->durable), BATCH_COUNT);
    assert_int_equal(log_damage(rig.log).end, 0);
    assert_int_equal(rig.log->flaws.count, 0);
    assert_int_equal(log_last_time(rig.log), BATCH_COUNT * SECOND);
    for (size_t i = first + (first > 0) + sim_random(rig.sim, 5); i < BATCH_COUNT; i += 5)
        check_seek(i);
}

static void check_nothing_seemed_damaged(void)
{
    if (strstr(sim_messages(), "damaged") != NULL || rig.log->has_stepped_back)
        sim_fail(rig.sim, "a crash was taken for damage");
}

/* Returns whether the copy made that many calls. */
static bool crash_while_copying(uint64_t call, size_t first)
{
    begin(call);
    cut_power_at(call);
    start_copy(first);
    if (is_well())
        finish_copy();
    const bool has_crashed = rig.node->is_dead;
    const uint64_t durable = rig.log->is_stored ? rig.log->durable.position : 0;
    reload();
    check_nothing_seemed_damaged();
    assert_true(rig.log->durable.position >= durable);
    if (!rig.log->is_stored)
        start_copy(first);
    assert_true(rig.log->superblock.extension.replica.is_partial || rig.log->has_ended);
    finish_copy();
    check_whole(first);
    end();
    return has_crashed;
}

static void a_copy_survives_a_crash_at_any_step(void **state)
{
    for (size_t first = 0; first <= 7; first += 7) {
        uint64_t call = 1;
        while (crash_while_copying(call, first))
            call++;
        assert_true(call > 20);
    }
}

/* What follows the cut is then another history, which no record of the old may show through. */
static bool crash_while_cutting(uint64_t seed, size_t kept, uint64_t call)
{
    begin_with_copy(seed);
    cut_power_at(call);
    log_start_cutting(rig.log, mark_of(kept));
    await_idle();
    const bool has_crashed = rig.node->is_dead;
    if (has_crashed || seed % 2 == 0)
        reload();
    rig.sim->disk->fatal_call = 0;
    check_nothing_seemed_damaged();
    assert_true(index_of(rig.log->durable) >= kept);
    assert_int_equal(index_of(sim_disk_survivor(rig.sim).end), index_of(rig.log->durable));
    if (has_crashed && index_of(rig.log->durable) > kept) {
        log_start_cutting(rig.log, mark_of(kept));
        await_idle();
    }
    assert_int_equal(index_of(rig.log->durable), kept);
    assert_false(rig.log->superblock.has_ended || rig.log->superblock.extension.replica.is_partial);
    plan_batches(kept);
    finish_copy();
    check_whole(0);
    reload();
    check_whole(0);
    end();
    return has_crashed;
}

static void cut_story(uint64_t seed)
{
    uint64_t call = 1;
    while (crash_while_cutting(seed, seed % BATCH_COUNT, call))
        call++;
    assert_true(call > 6);
}

static void a_cut_survives_a_crash_at_any_step(void **state)
{
    run_seeds(BATCH_COUNT, cut_story);
}

static void a_cut_at_a_mark_that_the_log_lacks_changes_nothing(void **state)
{
    begin_with_copy(1);
    struct mark mark = mark_of(20);
    mark.digest++;
    log_start_cutting(rig.log, mark);
    await_idle();
    assert_true(rig.log->was_cut_refused && is_well() && rig.log->has_ended);
    check_whole(0);
    end();
}

static bool crash_while_starting_over(uint64_t call)
{
    begin(call);
    start_copy(0);
    append_until(10);
    reload();
    cut_power_at(call);
    log_delete(rig.log);
    await_idle();
    if (!rig.node->is_dead) {
        unload();
        load();
    }
    if (!rig.node->is_dead)
        start_copy(20);
    const bool has_crashed = rig.node->is_dead;
    reload();
    check_nothing_seemed_damaged();
    if (rig.log->is_stored && rig.log->superblock.first.position == 0) {
        assert_int_equal(index_of(sim_disk_survivor(rig.sim).end), 10);
        log_delete(rig.log);
        reload();
    }
    if (!rig.log->is_stored)
        start_copy(20);
    finish_copy();
    check_whole(20);
    end();
    return has_crashed;
}

static void starting_over_at_a_later_mark_survives_a_crash_at_any_step(void **state)
{
    uint64_t call = 1;
    while (crash_while_starting_over(call))
        call++;
    assert_true(call > 10);
}

enum harm {
    HARM_HEADER,
    HARM_PAYLOAD,
    HARM_CUT,
    HARM_REMOVAL,
    HARM_SEGMENT_HEAD, /* and the batch's header */
    HARM_COUNT,
};

static struct sim_file *file_of(size_t index)
{
    const uint64_t sequence = rig.batches[index].entry.address.segment;
    return sim_look_up(&rig.core.mount, folder_segment_path(&rig.log->folder, sequence).text);
}

/* The batch must lie where it was first written. */
static void harm(size_t index, enum harm harm)
{
    const uint64_t offset = rig.batches[index].entry.address.offset;
    struct sim_file *file = file_of(index);
    struct record_header header;
    memcpy(&header, file->live.data + offset, sizeof(header));
    if (harm == HARM_REMOVAL) {
        sim_disk_steal(rig.sim, file->path, TAMPER_REMOVE);
        return;
    }
    if (harm == HARM_CUT)
        contents_resize(&file->live, offset + sizeof(header));
    else
        file->live.data[offset + (harm == HARM_PAYLOAD ? record_payload_at(&header) : 20)] ^= 1;
    if (harm == HARM_SEGMENT_HEAD)
        file->live.data[20] ^= 1;
    sim_persist(file, file->live.data, file->live.bytes);
}

static bool crash_while_stepping_back(uint64_t seed, uint64_t call)
{
    begin_with_copy(seed);
    harm(BATCH_COUNT - 1,
         (enum harm)(seed % HARM_COUNT == HARM_PAYLOAD ? HARM_CUT : seed % HARM_COUNT));
    unload();
    cut_power_at(call);
    load();
    const bool has_crashed = rig.node->is_dead;
    reload();
    assert_true(rig.log->superblock.extension.replica.is_partial);
    assert_false(rig.log->has_ended);
    assert_in_range(index_of(rig.log->durable), 1, BATCH_COUNT - 1);
    finish_copy();
    assert_int_equal(index_of(rig.log->durable), BATCH_COUNT);
    if (seed % HARM_COUNT != HARM_SEGMENT_HEAD) /* which costs nothing but the segment's times */
        check_whole(0);
    end();
    return has_crashed;
}

static void step_back_story(uint64_t seed)
{
    uint64_t call = 1;
    while (crash_while_stepping_back(seed, call))
        call++;
    assert_true(call > 4);
}

static void a_replica_that_has_lost_its_tail_steps_back_and_is_partial(void **state)
{
    run_seeds(10, step_back_story);
}

/* Supplies every batch but one. */
static struct repair_status repair(uint64_t position, size_t lacking)
{
    struct log_repair *repair = require_memory(log_repair_start(rig.log, position));
    const struct repair_status *status = log_repair_status(repair);
    for (size_t i = 0; status->phase != REPAIR_OVER; run_step()) {
        if (status->phase != REPAIR_WANTING)
            continue;
        while (mark_of(i).position < status->position)
            i++;
        if (i == lacking)
            log_repair_skip(repair, mark_of(i + 1).position);
        else
            log_repair_supply(repair, &rig.batches[i].batch);
    }
    const struct repair_status outcome = *status;
    log_repair_destroy(repair);
    return outcome;
}

/* Gives a bit for each batch that a power cut would leave sound. */
static uint64_t find_sound(void)
{
    struct folder folder = rig.log->folder;
    struct sim_mount mount;
    struct scan scan;
    struct error err;
    uint64_t sound = 0;
    sim_mount_init(&mount, rig.sim->disk, NULL);
    mount.shows_only_durable = true;
    folder.disk = &mount.disk;
    check_ok(scan_open(&scan, &folder, &err), &err);
    for (int item = 0; (item = scan_next(&scan, &err)) != SCAN_OVER;) {
        check_ok(item, &err);
        sound |= item == SCAN_BATCH ? UINT64_C(1) << index_of(scan.batch.mark) : 0;
    }
    scan_close(&scan);
    return sound;
}

static size_t first_unsound(void)
{
    return (size_t)__builtin_ctzll(~find_sound());
}

static bool crash_while_repairing(uint64_t seed, uint64_t call)
{
    begin_with_copy(seed);
    size_t index = sim_random(rig.sim, BATCH_COUNT);
    while (file_of(index) == file_of(BATCH_COUNT - 1))
        index--;
    harm(index, (enum harm)(seed % HARM_COUNT));
    if (seed / HARM_COUNT % 2 == 0) {
        reload();
        if (seed % HARM_COUNT == HARM_CUT || seed % HARM_COUNT == HARM_REMOVAL)
            assert_non_null(flaws_find(&rig.log->flaws, mark_of(index).position));
    }
    const uint64_t sound = find_sound();
    cut_power_at(call);
    repair(mark_of(first_unsound()).position, NONE);
    await_idle();
    const bool has_crashed = rig.node->is_dead;
    rig.sim->disk->fatal_call = 0;
    if (has_crashed)
        reload();
    assert_int_equal(find_sound() & sound, sound);
    if (has_crashed)
        assert_int_equal(repair(mark_of(index).position, NONE).error.code, 0);
    assert_int_equal(first_unsound(), BATCH_COUNT);
    if (!has_crashed) {
        check_whole(0);
        reload();
        check_whole(0);
    }
    end();
    return has_crashed;
}

static void repair_story(uint64_t seed)
{
    uint64_t call = 1;
    while (crash_while_repairing(seed, call))
        call++;
    assert_true(call > 6);
}

static void a_repair_survives_a_crash_at_any_step(void **state)
{
    run_seeds(20, repair_story);
}

static void open_repair_story(uint64_t seed)
{
    begin(seed);
    start_copy(0);
    append_until(20);
    harm(19 - seed % 3, (enum harm)(seed % 2));
    assert_int_equal(repair(mark_of(19 - seed % 3).position, NONE).error.code, 0);
    finish_copy();
    check_whole(0);
    log_start_cutting(rig.log, mark_of(18));
    await_idle();
    finish_copy();
    reload();
    check_whole(0);
    end();
}

static void the_segment_that_is_being_written_is_repaired_and_can_be_cut(void **state)
{
    run_seeds(12, open_repair_story);
}

static void what_nobody_has_stays_damaged_and_the_rest_is_repaired(void **state)
{
    begin_with_copy(3);
    size_t index = 1;
    while (file_of(index) != file_of(index + 2))
        index++;
    harm(index, HARM_PAYLOAD);
    const uint64_t call_count = rig.sim->disk->call_count;
    log_note_damage(rig.log, (struct span){ mark_of(index).position, mark_of(index + 1).position });
    assert_int_equal(repair(mark_of(index).position, index).gained_count, 0);
    assert_true(rig.sim->disk->call_count - call_count <= 16); /* saves of the superblock */
    harm(index + 2, HARM_HEADER);
    const struct repair_status status = repair(mark_of(index).position, index);
    assert_int_equal(status.lost.first, mark_of(index).position);
    assert_int_equal(status.lost.end, mark_of(index + 1).position);
    reload();
    assert_int_equal(log_damage(rig.log).end, status.lost.end);
    assert_int_equal(~find_sound() % (UINT64_C(1) << BATCH_COUNT), UINT64_C(1) << index);
    repair(mark_of(index).position, NONE);
    check_whole(0);
    end();
}

static void a_batch_of_another_history_or_with_wrong_bytes_is_refused(void **state)
{
    for (unsigned way = 0; way < 2; way++) {
        begin_with_copy(way);
        harm(5, HARM_PAYLOAD);
        const uint64_t sound = find_sound();
        struct planned *planned = &rig.batches[5];
        const struct mark end_mark = planned->batch.end;
        uint64_t budget = UINT64_MAX;
        planned->buffer.data[0] ^= 1;
        if (way == 1)
            batch_sum(&planned->batch, &(struct batch_scan){ 0 }, &budget);
        batch_set_mark(&planned->batch, mark_of(5));
        assert_int_equal(repair(mark_of(5).position, NONE).error.code, -EILSEQ);
        planned->batch.end = end_mark;
        assert_int_equal(find_sound(), sound);
        end();
    }
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_survives_a_crash_at_any_step),
        cmocka_unit_test(a_cut_survives_a_crash_at_any_step),
        cmocka_unit_test(a_cut_at_a_mark_that_the_log_lacks_changes_nothing),
        cmocka_unit_test(starting_over_at_a_later_mark_survives_a_crash_at_any_step),
        cmocka_unit_test(a_replica_that_has_lost_its_tail_steps_back_and_is_partial),
        cmocka_unit_test(a_repair_survives_a_crash_at_any_step),
        cmocka_unit_test(the_segment_that_is_being_written_is_repaired_and_can_be_cut),
        cmocka_unit_test(what_nobody_has_stays_damaged_and_the_rest_is_repaired),
        cmocka_unit_test(a_batch_of_another_history_or_with_wrong_bytes_is_refused),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
