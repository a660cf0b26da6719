#include "brokerd/rounds.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/diag.h"
#include "brokerd/stream.h"
#include "daemon/allocate.h"

#define LOADS_MAX 8
#define CROWDED_REST_NS SECOND
#define ELSEWHERE_REST_NS (10 * SECOND)

struct visit {
    struct list node;
    char name[NAME_BYTES];
    uint64_t due_ns;
    bool is_first;
};

static struct visit *make_visit(const char *name, uint64_t due_ns)
{
    struct visit *visit = allocate(1, sizeof(*visit));
    text_format(visit->name, sizeof(visit->name), "%s", name);
    visit->due_ns = due_ns;
    return visit;
}

static void drop_visit(struct visit *visit)
{
    list_remove(&visit->node);
    free(visit);
}

static void note_stream(const char *name, void *context)
{
    struct broker *broker = context;
    struct error ignored;
    if (name_check(name, &ignored) < 0 ||
        name_hash(name) % broker->setup.homes->core_count != broker->setup.core_index)
        return;
    struct visit *visit = make_visit(name, 0);
    visit->is_first = true;
    list_append(&broker->rounds.found, &visit->node);
}

static void list_streams(struct job *job)
{
    struct broker *broker = OWNER_OF(job, struct broker, rounds.job);
    struct disk *disk = broker->setup.disk;
    int status = disk->ops->list(disk, broker->conf->broker.log_dir, note_stream, broker);
    if (status < 0)
        diag_warning("cannot list %s: %s; each stream will be recovered when it is first used",
                     broker->conf->broker.log_dir, strerror(-status));
}

static void on_listed(struct job *job)
{
    struct broker *broker = OWNER_OF(job, struct broker, rounds.job);
    struct rounds *rounds = &broker->rounds;
    rounds->is_listing = false;
    list_splice(&rounds->found, &rounds->visits);
    list_splice(&rounds->visits, &rounds->found);
    task_defer(broker->core, &broker->pump);
}

static unsigned count_loading(const struct broker *broker)
{
    unsigned count = 0;
    LIST_EACH(stream, &broker->streams, struct stream, node)
        count += !stream_is_loaded(stream);
    return count;
}

/* For a stream that is another core's, which may have only a connection and never load it. */
static void put_off(struct broker *broker, struct visit *visit)
{
    char name[NAME_BYTES];
    memcpy(name, visit->name, sizeof(name));
    visit->is_first = false; /* so that the new plan replaces it */
    rounds_plan(broker, name, ELSEWHERE_REST_NS);
    task_defer(broker->core, &broker->pump);
}

void rounds_pump(struct broker *broker)
{
    struct rounds *rounds = &broker->rounds;
    uint64_t now_ns = core_now(broker->core);
    if (broker_is_stopping(broker) || !conf_persists(&broker->conf->broker))
        return;
    if (!rounds->has_listed) {
        rounds->has_listed = rounds->is_listing = true;
        rounds->job = (struct job){ .work = list_streams, .done = on_listed };
        core_offload(broker->core, &rounds->job);
    }
    LIST_EACH(visit, &rounds->visits, struct visit, node) {
        struct stream *stream = NULL;
        struct error ignored;
        if (visit->due_ns > now_ns) {
            timer_set(broker->core, &rounds->timer, visit->due_ns);
            return;
        }
        if (count_loading(broker) >= LOADS_MAX)
            return;
        if (!homes_claim(broker->setup.homes, name_hash(visit->name), broker->setup.core_index)) {
            put_off(broker, visit);
            return;
        }
        if (broker_get_stream(broker, visit->name, &stream, &ignored) < 0) {
            timer_set(broker->core, &rounds->timer, now_ns + CROWDED_REST_NS);
            return;
        }
        stream->must_announce |= visit->is_first && !stream_is_loaded(stream);
        drop_visit(visit);
    }
}

void rounds_plan(struct broker *broker, const char *name, uint64_t delay_ns)
{
    struct list *visits = &broker->rounds.visits;
    uint64_t due_ns = clock_after(core_now(broker->core), delay_ns);
    struct list *before = visits;
    LIST_EACH(visit, visits, struct visit, node) {
        if (!visit->is_first && strcmp(visit->name, name) == 0)
            drop_visit(visit);
        else if (before == visits && visit->due_ns > due_ns)
            before = &visit->node;
    }
    list_append(before, &make_visit(name, due_ns)->node);
}

static void on_due(struct timer *timer)
{
    rounds_pump(OWNER_OF(timer, struct broker, rounds.timer));
}

void rounds_start(struct broker *broker)
{
    list_init(&broker->rounds.visits);
    list_init(&broker->rounds.found);
    timer_init(&broker->rounds.timer, on_due);
    task_defer(broker->core, &broker->pump);
}

void rounds_destroy(struct broker *broker)
{
    timer_cancel(broker->core, &broker->rounds.timer);
    LIST_EACH(visit, &broker->rounds.visits, struct visit, node)
        free(visit);
}
