#include "brokerd/stream/maintenance.h"

#include "brokerd/store/catalog.h"
#include "brokerd/store/inventory.h"
#include "brokerd/store/kinds.h"

#define LOADS_MAX 8
#define REST_NS SECOND

static void note_stream(const char *name, void *context)
{
    const struct broker_setup *setup = context;
    struct error ignored;
    uint32_t holders = setup->catalog != NULL ? catalog_find(setup->catalog, name) : 1;
    if (name_check(name, &ignored) == 0 && holders != 0)
        inventory_add_found(setup->inventory, name, (unsigned)__builtin_ctz(holders));
}

static void list_streams(struct job *job)
{
    struct maintenance *maintenance = OWNER_OF(job, struct maintenance, job);
    struct broker_context *broker = maintenance->streams->broker;
    maintenance->listing_status =
        store_kind_for(broker->conf)->list_streams(broker, note_stream, &broker->setup);
}

static void on_listed(struct job *job)
{
    struct maintenance *maintenance = OWNER_OF(job, struct maintenance, job);
    struct broker_context *broker = maintenance->streams->broker;
    if (maintenance->listing_status < 0)
        diag_warning("cannot list %s: %s; each stream will be recovered, and counted by retention, "
                     "when it is first used",
                     broker->conf->broker.log_dir, strerror(-maintenance->listing_status));
    maintenance->is_listing = false;
    inventory_end_finding(broker->setup.inventory);
    broker_wake(broker);
}

static void follow_settings(struct maintenance *maintenance)
{
    const struct broker_context *broker = maintenance->streams->broker;
    const struct retention_conf *now = &broker->conf->broker.retention;
    const struct retention_conf before = maintenance->retention;
    maintenance->retention = *now;
    if (now->bytes == before.bytes && now->age_ns == before.age_ns &&
        now->wait_for_receivers == before.wait_for_receivers)
        return;
    inventory_visit_all(broker->setup.inventory);
    streams_wake(maintenance->streams);
}

/* It fails for a stream that is another core's, which may have only a connection and never load it.
 */
static bool load(struct maintenance *maintenance, const struct visit *visit)
{
    const struct broker_setup *setup = &maintenance->streams->broker->setup;
    struct stream *stream = NULL;
    struct error ignored;
    if (!affinity_claim(setup->affinity, name_hash(visit->name), setup->core_index) ||
        streams_get(maintenance->streams, visit->name, &stream, &ignored) < 0)
        return false;
    struct store *store = stream->parts.store;
    store->must_announce |= visit->is_first && !store->status.is_loaded;
    return true;
}

void maintenance_pump(struct maintenance *maintenance)
{
    const struct broker_context *broker = maintenance->streams->broker;
    struct inventory *inventory = broker->setup.inventory;
    uint64_t now_ns = core_now(broker->core);
    if (broker->is_stopping ||
        (broker->setup.directory != NULL && !directory_is_ready(broker->setup.directory)))
        return;
    if (!maintenance->has_listed && broker->setup.core_index == 0) {
        maintenance->has_listed = maintenance->is_listing = true;
        maintenance->job = (struct job){ .work = list_streams, .done = on_listed };
        core_offload(broker->core, &maintenance->job);
    }
    follow_settings(maintenance);
    inventory_announce(inventory);
    inventory_enforce_total(broker);
    for (unsigned count = streams_count_loading(maintenance->streams); count < LOADS_MAX;) {
        const struct visit visit = inventory_take_visit(inventory, now_ns);
        if (visit.due_ns > now_ns) {
            if (visit.due_ns != FOREVER)
                timer_set(broker->core, &maintenance->timer, visit.due_ns);
            return;
        }
        if (load(maintenance, &visit))
            count++;
        else
            inventory_put_off(inventory, visit.name, now_ns + REST_NS);
    }
}

static void on_due(struct timer *timer)
{
    broker_wake(OWNER_OF(timer, struct maintenance, timer)->streams->broker);
}

void maintenance_init(struct maintenance *maintenance, struct streams *streams)
{
    *maintenance = (struct maintenance){ .streams = streams,
                                         .retention = streams->broker->conf->broker.retention };
    timer_init(&maintenance->timer, on_due);
}

void maintenance_destroy(struct maintenance *maintenance)
{
    timer_cancel(maintenance->streams->broker->core, &maintenance->timer);
}
