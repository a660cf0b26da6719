#include "brokerd/stream/maintenance.h"

#include <stdlib.h>

#include "base/clock.h"
#include "brokerd/store/kinds.h"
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
    struct maintenance *maintenance = context;
    const struct broker_setup *setup = &maintenance->streams->broker->setup;
    struct error ignored;
    if (name_check(name, &ignored) < 0 ||
        name_hash(name) % setup->affinity->core_count != setup->core_index)
        return;
    struct visit *visit = make_visit(name, 0);
    visit->is_first = true;
    list_append(&maintenance->found, &visit->node);
}

static void list_streams(struct job *job)
{
    struct maintenance *maintenance = OWNER_OF(job, struct maintenance, job);
    const struct broker_context *broker = maintenance->streams->broker;
    maintenance->listing_status =
        store_kind_for(broker->conf)->list_streams(broker, note_stream, maintenance);
}

static void on_listed(struct job *job)
{
    struct maintenance *maintenance = OWNER_OF(job, struct maintenance, job);
    struct broker_context *broker = maintenance->streams->broker;
    if (maintenance->listing_status < 0)
        diag_warning("cannot list %s: %s; each stream will be recovered when it is first used",
                     broker->conf->broker.log_dir, strerror(-maintenance->listing_status));
    maintenance->is_listing = false;
    list_splice(&maintenance->found, &maintenance->visits);
    list_splice(&maintenance->visits, &maintenance->found);
    broker_wake(broker);
}

/* For a stream that is another core's, which may have only a connection and never load it. */
static void put_off(struct maintenance *maintenance, struct visit *visit)
{
    char name[NAME_BYTES];
    memcpy(name, visit->name, sizeof(name));
    visit->is_first = false; /* so that the new visit replaces it */
    maintenance_schedule(maintenance, name, ELSEWHERE_REST_NS);
    broker_wake(maintenance->streams->broker);
}

void maintenance_pump(struct maintenance *maintenance)
{
    const struct broker_context *broker = maintenance->streams->broker;
    const struct broker_setup *setup = &broker->setup;
    uint64_t now_ns = core_now(broker->core);
    if (broker->is_stopping)
        return;
    if (!maintenance->has_listed) {
        maintenance->has_listed = maintenance->is_listing = true;
        maintenance->job = (struct job){ .work = list_streams, .done = on_listed };
        core_offload(broker->core, &maintenance->job);
    }
    LIST_EACH(visit, &maintenance->visits, struct visit, node) {
        struct stream *stream = NULL;
        struct error ignored;
        if (visit->due_ns > now_ns) {
            timer_set(broker->core, &maintenance->timer, visit->due_ns);
            return;
        }
        if (streams_count_loading(maintenance->streams) >= LOADS_MAX)
            return;
        if (!affinity_claim(setup->affinity, name_hash(visit->name), setup->core_index)) {
            put_off(maintenance, visit);
            return;
        }
        if (streams_get(maintenance->streams, visit->name, &stream, &ignored) < 0) {
            timer_set(broker->core, &maintenance->timer, now_ns + CROWDED_REST_NS);
            return;
        }
        struct store *store = stream->parts.store;
        store->must_announce |= visit->is_first && !store->status.is_loaded;
        drop_visit(visit);
    }
}

void maintenance_schedule(struct maintenance *maintenance, const char *name, uint64_t delay_ns)
{
    struct list *visits = &maintenance->visits;
    uint64_t due_ns = clock_after(core_now(maintenance->streams->broker->core), delay_ns);
    struct list *before = visits;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a visit leaves the list before it is freed */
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
    maintenance_pump(OWNER_OF(timer, struct maintenance, timer));
}

void maintenance_init(struct maintenance *maintenance, struct streams *streams)
{
    *maintenance = (struct maintenance){ .streams = streams };
    list_init(&maintenance->visits);
    list_init(&maintenance->found);
    timer_init(&maintenance->timer, on_due);
}

void maintenance_destroy(struct maintenance *maintenance)
{
    timer_cancel(maintenance->streams->broker->core, &maintenance->timer);
    LIST_EACH(visit, &maintenance->visits, struct visit, node)
        free(visit);
}
