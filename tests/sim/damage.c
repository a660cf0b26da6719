/* Damages a simulated disk as a crash, a power cut, a failed sync or a careless operator would. */
#include "sim/cluster.h"
#include "sim/disk.h"
#include "store/folder.h"

#define SECTOR_BYTES 512

void sim_lose_unsynced(struct sim *sim, struct sim_file *file)
{
    static const uint64_t loss_rates[] = { 1, 2, 16, 256, UINT32_MAX };
    uint64_t one_in = loss_rates[sim_random(sim, COUNT_OF(loss_rates))];
    uint64_t unit = sim_random(sim, 2) == 0 ? SECTOR_BYTES : BLOCK_BYTES;
    for (uint64_t at = 0; at + unit <= file->live.bytes; at += unit) {
        static const uint8_t zeros[BLOCK_BYTES];
        uint8_t *live = file->live.data + at;
        const uint8_t *old = at + unit <= file->durable.bytes ? file->durable.data + at : zeros;
        if (memcmp(live, old, unit) == 0 || sim_random(sim, one_in) != 0)
            continue;
        if (sim_random(sim, 3) != 0)
            memcpy(live, old, unit);
        else
            for (uint64_t i = sim_random(sim, unit); i < unit; i += 1 + sim_random(sim, 200))
                live[i] ^= (uint8_t)(1 + sim_random(sim, 255));
    }
}

static void cut_power_to_file(struct sim *sim, struct sim_file *file)
{
    /* A rename is one step, so that name stays with this file unless settle_names() finds the new.
     */
    if (sim_random(sim, 2) == 0 || file->was_replaced)
        memcpy(file->path, file->durable_path, sizeof(file->path));
    sim_lose_unsynced(sim, file);
    uint64_t kept = min_u64(file->live.bytes, file->durable.bytes);
    if (sim_random(sim, 3) == 0) {
        contents_resize(&file->live, file->durable.bytes);
        memcpy(file->live.data + kept, file->durable.data + kept, file->durable.bytes - kept);
    }
    sim_persist(file, file->live.data, file->live.bytes);
}

/* A name is used again only after it was given up, and a file is lost with its folder. */
static void settle_names(struct list *files)
{
    LIST_EACH(file, files, struct sim_file, node) {
        bool has_folder = sim_name_within(file->path, SIM_LOG_DIR) != NULL;
        bool is_replaced = false;
        bool is_later = false;
        LIST_EACH(other, files, struct sim_file, node) {
            has_folder |=
                other->path[0] != '\0' && sim_name_within(file->path, other->path) != NULL;
            is_replaced |= is_later && strcmp(other->path, file->path) == 0;
            is_later |= other == file;
        }
        if (!has_folder || is_replaced)
            file->path[0] = '\0';
        sim_persist_name(file);
    }
}

void sim_disk_crash(struct sim_node *broker, enum sim_crash crash)
{
    struct sim *sim = broker->sim;
    struct sim_disk *disk = &broker->server->disk;
    LIST_EACH(event, &sim->events, struct sim_event, node)
        if (event->at == broker && event->kind == HOLD_WRITES && sim_random(sim, 2) == 0)
            sim_transfer(&event->core->mount, event->subject);
    if (crash != CRASH_POWER_CUT)
        return;
    LIST_EACH(file, &disk->files, struct sim_file, node)
        cut_power_to_file(sim, file);
    settle_names(&disk->files);
    disk->booted_ns = sim->now_ns;
}

static struct sim_file *must_find(struct sim *sim, const char *path)
{
    struct sim_mount mount;
    sim_mount_init(&mount, sim->disk, NULL);
    struct sim_file *file = sim_look_up(&mount, path);
    if (file == NULL)
        fail_with("there is no %s", path);
    return file;
}

void sim_disk_flip_bit(struct sim *sim, const char *path, uint64_t offset)
{
    struct sim_file *file = must_find(sim, path);
    if (offset >= file->live.bytes)
        fail_with("%s has no byte %" PRIu64, path, offset);
    file->live.data[offset] ^= 1;
}

void sim_disk_steal(struct sim *sim, const char *path, enum sim_tamper tampering)
{
    struct sim_file *file = must_find(sim, path);
    if (tampering == TAMPER_EMPTY) {
        contents_resize(&file->live, 0);
        sim_persist(file, file->live.data, 0);
        return;
    }
    file->path[0] = '\0';
    sim_persist_name(file);
    if (tampering == TAMPER_REPLACE) {
        struct sim_file *copy = sim_add_file(sim->disk, path);
        sim_persist_name(copy);
        contents_assign(&copy->live, file->live.data, file->live.bytes);
        sim_persist(copy, file->live.data, file->live.bytes);
    }
}

/* Without the zeros that follow them. */
static uint64_t count_used_bytes(const struct sim_file *file)
{
    uint64_t bytes = file->live.bytes;
    while (bytes > 0 && file->live.data[bytes - 1] == 0)
        bytes--;
    return bytes;
}

static struct sim_file *pick_segment(struct sim_log *log, const char *folder, bool takes_last)
{
    struct sim_file *chosen = NULL;
    uint64_t count = 0;
    LIST_EACH(file, &log->server->disk.files, struct sim_file, node)
        if (sim_name_within(file->path, folder) != NULL && strstr(file->path, ".segment") != NULL &&
            count_used_bytes(file) > 0 &&
            (takes_last ? chosen == NULL || strcmp(file->path, chosen->path) > 0
                        : sim_random(log->server->sim, ++count) == 0))
            chosen = file;
    return chosen;
}

static void flip_durably(struct sim_file *file, uint64_t offset)
{
    if (offset < file->live.bytes)
        file->live.data[offset] ^= 1;
    if (offset < file->durable.bytes)
        file->durable.data[offset] ^= 1;
}

static void cut_durably(struct sim_file *file, uint64_t bytes)
{
    contents_resize(&file->live, bytes);
    contents_resize(&file->durable, min_u64(file->durable.bytes, bytes));
    contents_resize(&file->written, min_u64(file->written.bytes, bytes / BLOCK_BYTES));
}

static void remove_durably(struct sim_file *file)
{
    file->path[0] = '\0';
    sim_persist_name(file);
}

/* With no sound copy, another version is rightly taken for a later release's log, and left alone.
 */
static uint64_t pick_header_byte(struct sim *sim, enum sim_damage damage)
{
    uint64_t offset = sim_random(sim, offsetof(struct superblock, cursors));
    bool is_version = offset - offsetof(struct superblock, version) < sizeof(uint32_t);
    return is_version && damage == DAMAGE_RUIN_SUPERBLOCK ? 0 : offset;
}

static void damage_file(struct sim *sim, struct sim_file *file, enum sim_damage damage)
{
    uint64_t copy = sim_random(sim, 2);
    if (damage == DAMAGE_FLIP_RECORD)
        flip_durably(file, sim_random(sim, count_used_bytes(file)));
    else if (damage == DAMAGE_REMOVE_SEGMENT)
        remove_durably(file);
    else if (damage == DAMAGE_FLIP_SUPERBLOCK || damage == DAMAGE_RUIN_SUPERBLOCK)
        for (unsigned i = 0; i <= (damage == DAMAGE_RUIN_SUPERBLOCK); i++)
            flip_durably(file, (copy ^ i) * SUPERBLOCK_BYTES + pick_header_byte(sim, damage));
    else
        cut_durably(file, sim_random(sim, count_used_bytes(file)));
    file->checked = (struct checked_part){ 0 };
}

bool sim_log_damage(struct sim_log *log, enum sim_damage damage)
{
    log->stream->has_flipped_record |= damage == DAMAGE_FLIP_RECORD;
    struct sim *sim = log->server->sim;
    struct sim_mount mount;
    struct folder folder;
    struct error err;
    sim_mount_init(&mount, &log->server->disk, NULL);
    check_ok(folder_init(&folder, &mount.disk, SIM_LOG_DIR, log->stream->name, &err), &err);
    struct sim_file *file = damage >= DAMAGE_FLIP_SUPERBLOCK
                                ? sim_look_up(&mount, folder_superblock_path(&folder).text)
                                : pick_segment(log, folder.path, damage == DAMAGE_CUT_TAIL);
    if (file == NULL || count_used_bytes(file) == 0)
        return false;
    sim_note(sim, "%s on b%td gets damage of kind %d", file->path, log->server - sim->servers,
             damage);
    log->is_damaged = true;
    damage_file(sim, file, damage);
    return true;
}

void sim_erase_disk(struct sim_server *server)
{
    struct sim *sim = server->sim;
    if (sim_is_alive(server->broker))
        sim_crash(server->broker, CRASH_POWER_CUT);
    sim_note(sim, "the disk of b%td is erased", server - sim->servers);
    LIST_EACH(file, &server->disk.files, struct sim_file, node)
        remove_durably(file);
    server->disk.identity = server->disk.cluster_id = 0;
    for (struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++) {
        sim_times_clear(&sim_log_of(stream, server)->times);
        *sim_log_of(stream, server) = (struct sim_log){ .server = server, .stream = stream };
    }
}
