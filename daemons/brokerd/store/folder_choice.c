#include "brokerd/store/folder_choice.h"

#include <stdlib.h>

#include "daemon/allocate.h"

#define PATIENCE_NS SECOND

/* It outlives a choice that does not wait for it. */
struct look {
    struct job job;
    struct list node;
    struct folder_choice *choice; /* or NULL */
    bool is_overdue;
    struct catalog *catalog;
    unsigned folder;
    char stream[NAME_BYTES];
    int holds;
    int status;
    struct folder_room room;
};

static void look_into(struct job *job)
{
    struct look *look = OWNER_OF(job, struct look, job);
    const struct log_folder *folder = &look->catalog->folders[look->folder];
    look->holds = log_folder_holds(folder, look->stream);
    look->status = look->holds < 0 ? look->holds : log_folder_try(folder, &look->room.free_bytes);
    look->room.is_writable = look->status == 0;
}

static void on_looked(struct job *job)
{
    struct look *look = OWNER_OF(job, struct look, job);
    struct folder_choice *choice = look->choice;
    atomic_fetch_sub(&look->catalog->loads[look->folder].overdue_count, look->is_overdue);
    if (choice != NULL) {
        if (look->holds >= 0)
            catalog_note(look->catalog, look->stream, look->folder, look->holds > 0);
        choice->rooms[look->folder] = look->room;
        if (error_is_of_descriptors(look->status))
            choice->lack = look->status;
        list_remove(&look->node);
        stream_wake(choice->stream);
    }
    free(look);
}

static void start_look(struct folder_choice *choice, unsigned folder)
{
    struct look *look = allocate(1, sizeof(*look));
    *look = (struct look){ .job = { .work = look_into, .done = on_looked },
                           .choice = choice,
                           .catalog = choice->catalog,
                           .folder = folder };
    memcpy(look->stream, choice->stream->name, sizeof(look->stream));
    list_append(&choice->looks, &look->node);
    core_offload(choice->stream->core, &look->job);
}

static void on_deadline(struct timer *timer)
{
    struct folder_choice *choice = OWNER_OF(timer, struct folder_choice, deadline);
    choice->is_late = true;
    stream_wake(choice->stream);
}

void folder_choice_init(struct folder_choice *choice, struct stream_context *stream)
{
    *choice = (struct folder_choice){ .stream = stream, .catalog = stream->broker->setup.catalog };
    list_init(&choice->looks);
    timer_init(&choice->deadline, on_deadline);
}

void folder_choice_stop(struct folder_choice *choice)
{
    LIST_EACH(look, &choice->looks, struct look, node) {
        look->is_overdue = choice->is_late;
        atomic_fetch_add(&choice->catalog->loads[look->folder].overdue_count, look->is_overdue);
        look->choice = NULL;
        list_remove(&look->node);
    }
    timer_cancel(choice->stream->core, &choice->deadline);
    folder_choice_note_sender(choice, false);
    choice->is_pending = false;
}

void folder_choice_start(struct folder_choice *choice)
{
    struct catalog *catalog = choice->catalog;
    struct core *core = choice->stream->core;
    folder_choice_stop(choice);
    choice->is_pending = true;
    choice->is_late = false;
    choice->lack = 0;
    choice->has_looked =
        catalog != NULL && __builtin_popcount(catalog_find(catalog, choice->stream->name)) != 1;
    if (!choice->has_looked)
        return;
    for (unsigned i = 0; i < catalog->count; i++) {
        choice->rooms[i].is_writable = false;
        if (catalog->folders[i].failure.code == 0 &&
            atomic_load(&catalog->loads[i].overdue_count) == 0)
            start_look(choice, i);
    }
    timer_set(core, &choice->deadline, core_now(core) + PATIENCE_NS);
}

static bool has_waited_enough(const struct folder_choice *choice)
{
    for (unsigned i = 0; choice->is_late && i < choice->catalog->count; i++)
        if (choice->rooms[i].is_writable)
            return true;
    return list_is_empty(&choice->looks);
}

static int take_holder(struct folder_choice *choice, uint32_t holders, struct error *err)
{
    const struct log_folder *folders = choice->catalog->folders;
    uint32_t others = holders & (holders - 1);
    choice->folder = (unsigned)__builtin_ctz(holders);
    if (others != 0)
        return error_set(err, -EEXIST, "it is in both %s and %s; move one of the two copies away",
                         folders[choice->folder].path, folders[__builtin_ctz(others)].path);
    if (folders[choice->folder].failure.code != 0)
        return error_set(err, -ERROR_AWAY, "%s, and restart the broker",
                         folders[choice->folder].failure.text);
    return 1;
}

static int choose(struct folder_choice *choice, struct error *err)
{
    struct catalog *catalog = choice->catalog;
    if (catalog->absence.code != 0)
        return error_set(err, -ERROR_AWAY, "it may be in a folder that the broker lacks: %s",
                         catalog->absence.text);
    int folder = catalog_choose(catalog, choice->rooms, choice->stream->conf->broker.segment_size);
    if (folder < 0 && choice->lack != 0)
        return error_system(err, choice->lack, "cannot look into the folders of broker.log_dir");
    if (folder < 0)
        return error_set(err, -ERROR_AWAY,
                         "no folder of broker.log_dir can be written; check their disks");
    choice->folder = (unsigned)folder;
    choice->has_sender = true;
    return 1;
}

int folder_choice_step(struct folder_choice *choice, struct error *err)
{
    if (!has_waited_enough(choice))
        return 0;
    folder_choice_stop(choice);
    if (choice->catalog == NULL)
        return 1;
    uint32_t holders = catalog_find(choice->catalog, choice->stream->name);
    return holders != 0 ? take_holder(choice, holders, err) : choose(choice, err);
}

void folder_choice_note_stored(const struct folder_choice *choice, bool is_stored)
{
    if (choice->catalog != NULL)
        catalog_note(choice->catalog, choice->stream->name, choice->folder, is_stored);
}

void folder_choice_note_sender(struct folder_choice *choice, bool has_sender)
{
    if (choice->catalog == NULL || choice->has_sender == has_sender)
        return;
    catalog_count_sender(choice->catalog, choice->folder, has_sender);
    choice->has_sender = has_sender;
}

void folder_choice_note_fault(const struct folder_choice *choice)
{
    if (choice->catalog != NULL)
        catalog_note_fault(choice->catalog, choice->folder);
}
