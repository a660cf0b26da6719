#include "brokerd/store/inventory.h"

#include <search.h>
#include <stdlib.h>

#include "base/units.h"
#include "daemon/allocate.h"

#define WARNING_INTERVAL_NS (600 * SECOND)

struct stream_entry {
    struct usage_item item; /* which starts with the name, as the tree needs */
    struct list node;
    struct heap_node visit;
    bool is_loaded;
    struct log_memo *memo;
    void *summary;
    size_t summary_bytes;
};

struct inventory {
    pthread_mutex_t lock;
    void *tree;
    struct list entries;
    uint64_t count;
    bool has_found_any;
    struct heap visits;
    bool has_found_all;
    bool has_announced;
    struct usage usages[LOG_DIRS_MAX];
    uint64_t next_warning_ns[LOG_DIRS_MAX];
    struct removals removals;
};

struct inventory *inventory_create(void)
{
    struct inventory *inventory = allocate(1, sizeof(*inventory));
    pthread_mutex_init(&inventory->lock, NULL);
    list_init(&inventory->entries);
    for (unsigned i = 0; i < LOG_DIRS_MAX; i++)
        usage_init(&inventory->usages[i]);
    return inventory;
}

static void free_entry(void *node)
{
    struct stream_entry *entry = node;
    log_memo_free(entry->memo);
    free(entry->summary);
    free(entry);
}

void inventory_destroy(struct inventory *inventory)
{
    tdestroy(inventory->tree, free_entry);
    heap_destroy(&inventory->visits);
    for (unsigned i = 0; i < LOG_DIRS_MAX; i++)
        usage_destroy(&inventory->usages[i]);
    free(inventory);
}

static void lock(struct inventory *inventory)
{
    pthread_mutex_lock(&inventory->lock);
}

static void unlock(struct inventory *inventory)
{
    pthread_mutex_unlock(&inventory->lock);
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(one, other);
}

static struct stream_entry *lock_and_find(struct inventory *inventory, const char *name)
{
    lock(inventory);
    struct stream_entry *const *found = tfind(name, &inventory->tree, compare_names);
    return found != NULL ? *found : NULL;
}

static struct usage *usage_of(struct inventory *inventory, const struct stream_entry *entry)
{
    return &inventory->usages[entry->item.standing.folder];
}

static struct stream_entry *add(struct inventory *inventory, const char *name,
                                struct standing standing)
{
    struct stream_entry *entry = allocate(1, sizeof(*entry));
    text_format(entry->item.name, sizeof(entry->item.name), "%s", name);
    entry->item.standing = standing;
    require_memory(tsearch(entry, &inventory->tree, compare_names));
    list_append(&inventory->entries, &entry->node);
    inventory->count++;
    usage_add(usage_of(inventory, entry), &entry->item, false);
    return entry;
}

static void recount(struct inventory *inventory, struct stream_entry *entry,
                    struct standing standing, bool is_leaving)
{
    usage_remove(usage_of(inventory, entry), &entry->item);
    entry->item.standing = standing;
    usage_add(usage_of(inventory, entry), &entry->item, is_leaving);
}

void inventory_add_found(struct inventory *inventory, const char *name, unsigned folder)
{
    const struct standing unread = { .folder = folder, .keeper = USAGE_UNREAD };
    if (lock_and_find(inventory, name) == NULL)
        heap_put(&inventory->visits, &add(inventory, name, unread)->visit, 0);
    inventory->has_found_any = true;
    unlock(inventory);
}

void inventory_end_finding(struct inventory *inventory)
{
    lock(inventory);
    inventory->has_found_all = true;
    unlock(inventory);
}

void inventory_announce(struct inventory *inventory)
{
    uint64_t bytes = 0;
    lock(inventory);
    bool is_time = inventory->has_found_all && !inventory->has_announced;
    for (unsigned i = 0; i < LOG_DIRS_MAX && is_time; i++) {
        is_time = inventory->usages[i].classes[USAGE_UNREAD].count == 0;
        bytes += inventory->usages[i].bytes;
    }
    inventory->has_announced |= is_time;
    uint64_t count = inventory->count;
    is_time &= inventory->has_found_any;
    unlock(inventory);
    if (is_time)
        diag_info("the log has %" PRIu64
                  " stream%s in %s; those that needed it have been recovered",
                  count, plural(count), format_size(bytes).text);
}

struct log_memo *inventory_check_out(struct inventory *inventory, const char *name)
{
    struct log_memo *memo = NULL;
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL) {
        memo = entry->memo;
        free(entry->summary);
        entry->memo = entry->summary = NULL;
        entry->is_loaded = true;
        heap_remove(&inventory->visits, &entry->visit);
    }
    unlock(inventory);
    return memo;
}

static uint64_t limit_of(const struct broker_context *broker)
{
    return broker->conf->broker.retention.total_bytes;
}

static bool may_warn(const struct broker_context *broker, unsigned folder)
{
    return core_now(broker->core) >= broker->setup.inventory->next_warning_ns[folder];
}

bool inventory_note(const struct broker_context *broker, const char *name,
                    const struct standing *standing)
{
    struct inventory *inventory = broker->setup.inventory;
    struct standing next = *standing;
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry == NULL)
        entry = add(inventory, name, next);
    if (next.finished_ns != 0 && entry->item.standing.finished_ns != 0)
        next.finished_ns = entry->item.standing.finished_ns;
    entry->is_loaded = true;
    recount(inventory, entry, next,
            entry->item.class == USAGE_LEAVING && next.keeper == KEEPER_NONE);
    const struct usage *usage = usage_of(inventory, entry);
    bool has_work = usage_is_over(usage, limit_of(broker)) &&
                    (!usage_is_stuck(usage, limit_of(broker)) || may_warn(broker, next.folder));
    unlock(inventory);
    return has_work;
}

void inventory_note_fault(struct inventory *inventory, const char *name)
{
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL) {
        struct standing standing = entry->item.standing;
        standing.keeper = KEEPER_FAULT;
        recount(inventory, entry, standing, false);
    }
    unlock(inventory);
}

void inventory_forget(struct inventory *inventory, const char *name)
{
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL) {
        tdelete(entry, &inventory->tree, compare_names);
        list_remove(&entry->node);
        inventory->count--;
        heap_remove(&inventory->visits, &entry->visit);
        usage_remove(usage_of(inventory, entry), &entry->item);
        free_entry(entry);
    }
    unlock(inventory);
}

/* One that was found or picked while it was in memory has a visit due, and keeps it. */
void inventory_check_in(struct inventory *inventory, const char *name, struct log_memo *memo,
                        uint64_t due_ns)
{
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry == NULL) {
        log_memo_free(memo);
    } else {
        entry->memo = memo;
        entry->is_loaded = false;
        if (entry->item.class >= USAGE_UNREAD)
            due_ns = 0;
        if (due_ns != FOREVER)
            heap_put(&inventory->visits, &entry->visit, due_ns);
        else
            heap_remove(&inventory->visits, &entry->visit);
    }
    unlock(inventory);
}

void inventory_put_summary(struct inventory *inventory, const char *name, const void *frames,
                           size_t bytes)
{
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL) {
        entry->summary = memcpy(reallocate(entry->summary, bytes, 1), frames, bytes);
        entry->summary_bytes = bytes;
    }
    unlock(inventory);
}

void inventory_read_summary(struct inventory *inventory, const char *name,
                            void (*read)(const void *frames, size_t bytes, void *context),
                            void *context)
{
    const struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL && entry->summary != NULL)
        read(entry->summary, entry->summary_bytes, context);
    unlock(inventory);
}

struct visit inventory_take_visit(struct inventory *inventory, uint64_t now_ns)
{
    lock(inventory);
    struct heap_node *first = heap_first(&inventory->visits);
    struct visit visit = { .due_ns = first != NULL ? first->key : FOREVER };
    if (first != NULL && visit.due_ns <= now_ns) {
        const struct usage_item *item = &OWNER_OF(first, struct stream_entry, visit)->item;
        memcpy(visit.name, item->name, sizeof(visit.name));
        visit.is_first = item->class == USAGE_UNREAD;
        heap_remove(&inventory->visits, first);
    }
    unlock(inventory);
    return visit;
}

void inventory_put_off(struct inventory *inventory, const char *name, uint64_t due_ns)
{
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL && !entry->is_loaded && entry->visit.place == 0)
        heap_put(&inventory->visits, &entry->visit, due_ns);
    unlock(inventory);
}

void inventory_visit_all(struct inventory *inventory)
{
    lock(inventory);
    LIST_EACH(entry, &inventory->entries, struct stream_entry, node) {
        struct standing standing = entry->item.standing;
        if (entry->is_loaded)
            continue;
        standing.keeper = USAGE_UNREAD;
        recount(inventory, entry, standing, false);
        heap_put(&inventory->visits, &entry->visit, 0);
    }
    unlock(inventory);
}

static bool explain_excess(const struct broker_context *broker, unsigned folder, char *text,
                           size_t size)
{
    const struct inventory *inventory = broker->setup.inventory;
    if (!inventory->has_found_all || !usage_is_stuck(&inventory->usages[folder], limit_of(broker)))
        return false;
    text_format(text, size, "%.200s", broker->setup.disks[folder].path);
    usage_explain(&inventory->usages[folder], limit_of(broker), text, size);
    return true;
}

bool inventory_explain_excess(const struct broker_context *broker, unsigned folder, char *text,
                              size_t size)
{
    lock(broker->setup.inventory);
    bool is_stuck = explain_excess(broker, folder, text, size);
    unlock(broker->setup.inventory);
    return is_stuck;
}

/* Returns whether it has put a warning in `text`. */
static bool enforce_total(const struct broker_context *broker, unsigned folder, char *text,
                          size_t size)
{
    struct inventory *inventory = broker->setup.inventory;
    for (struct usage_item *item = NULL;
         inventory->has_found_all &&
         (item = usage_pick(&inventory->usages[folder], limit_of(broker))) != NULL;) {
        struct stream_entry *entry = OWNER_OF(item, struct stream_entry, item);
        if (!entry->is_loaded)
            heap_put(&inventory->visits, &entry->visit, 0);
    }
    if (!may_warn(broker, folder) || !explain_excess(broker, folder, text, size))
        return false;
    inventory->next_warning_ns[folder] = core_now(broker->core) + WARNING_INTERVAL_NS;
    return true;
}

void inventory_enforce_total(const struct broker_context *broker)
{
    char text[ERROR_TEXT_BYTES];
    for (unsigned folder = 0; folder < LOG_DIRS_MAX && limit_of(broker) != UNLIMITED; folder++) {
        if (broker->setup.disks[folder].disk == NULL)
            continue;
        lock(broker->setup.inventory);
        bool warns = enforce_total(broker, folder, text, sizeof(text));
        unlock(broker->setup.inventory);
        if (warns)
            diag_warning("%s", text);
    }
}

/* Since it was picked, the limit may have been raised, or another stream deleted. */
bool inventory_is_leaving(const struct broker_context *broker, const char *name)
{
    struct inventory *inventory = broker->setup.inventory;
    struct stream_entry *entry = lock_and_find(inventory, name);
    if (entry != NULL && entry->item.class == USAGE_LEAVING &&
        usage_of(inventory, entry)->bytes <= limit_of(broker))
        recount(inventory, entry, entry->item.standing, false);
    bool is_leaving = entry != NULL && entry->item.class == USAGE_LEAVING;
    unlock(inventory);
    return is_leaving;
}

void inventory_add_removal(struct inventory *inventory, const struct removal *removal)
{
    lock(inventory);
    removals_add(&inventory->removals, removal);
    unlock(inventory);
}

bool inventory_find_removal(struct inventory *inventory, const char *name, struct removal *removal)
{
    lock(inventory);
    const struct removal *found = removals_find(&inventory->removals, name);
    if (found != NULL)
        *removal = *found;
    unlock(inventory);
    return found != NULL;
}

void inventory_forget_removal(struct inventory *inventory, const char *name)
{
    lock(inventory);
    struct removal *found = removals_find(&inventory->removals, name);
    if (found != NULL)
        found->name[0] = '\0';
    unlock(inventory);
}
