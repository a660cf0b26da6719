/* Runs a broker on a node's cores, as brokerd's main() does. Only the first core listens. */
#include "brokerd/store/inventory.h"
#include "sim/etcd.h"

static void on_handed_over(struct sim_event *event)
{
    broker_receive(event->core->instance, event->subject);
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    struct sim_node *node = listener->owner;
    bool is_near[SIM_CORES_MAX];
    memset(is_near, true, sizeof(is_near));
    struct sim_core *core =
        &node->cores[affinity_expect(&node->affinity, arrival_stream_hash(arrival), is_near)];
    if (core == node->cores)
        broker_receive(core->instance, arrival);
    else
        sim_post(core, on_handed_over, arrival);
}

static void on_posted(struct sim_event *event)
{
    struct job *job = event->subject;
    job->done(job);
}

static void post(struct core *core, struct job *job)
{
    sim_post(OWNER_OF(core, struct sim_core, core), on_posted, job);
}

static void start_core(struct sim_node *node, unsigned index)
{
    struct sim_core *core = &node->cores[index];
    sim_mount_init(&core->mount, &node->server->disk, core);
    if (conf_persists(&node->conf.broker))
        sim_mount_lock(&core->mount);
    core->instance = broker_start(&(struct broker_setup){
        .host = &core->host,
        .disks = { { node->conf.broker.log_dir, &core->mount.disk, core->mount.lock_file } },
        .registers_memory = sim_transport.exposes_foreign, /* as shm's seals, it keeps its pages */
        .inventory = node->inventory,
        .budget = &node->budget,
        .locked = &node->locked,
        .affinity = &node->affinity,
        .lost_acks = &node->lost_acks,
        .patterns = &node->patterns,
        .watchers = &node->watchers,
        .directory = node->directory,
        .core_index = index });
}

static int keep_cluster_id(void *owner, uint64_t id, struct error *err)
{
    struct sim_node *node = owner;
    if (node->is_dead)
        return error_system(err, -EIO, "cannot keep the cluster's id");
    node->server->disk.cluster_id = id;
    return 0;
}

static void on_refused(void *owner)
{
    sim_signal(owner);
}

static void join_cluster(struct sim_node *node)
{
    struct sim_disk *disk = &node->server->disk;
    while (disk->identity == 0)
        core_random(&node->cores->core, &disk->identity, sizeof(disk->identity));
    node->directory =
        directory_create(&(struct directory_setup){ .authority = sim_etcd_connect(node),
                                                    .name = node->conf.broker.name,
                                                    .host = node->conf.broker.name,
                                                    .identity = disk->identity,
                                                    .cluster_id = disk->cluster_id,
                                                    .keep_cluster_id = keep_cluster_id,
                                                    .on_refused = on_refused,
                                                    .owner = node });
}

static void start_directory(struct sim_node *node, const struct address_list *rails)
{
    char addresses[128] = "";
    for (unsigned i = 0; i < rails->count; i++)
        text_append(addresses, sizeof(addresses), "%s%s", i > 0 ? "," : "",
                    address_format(&rails->items[i]).text);
    directory_start(node->directory, addresses);
}

void sim_broker_start(struct sim_node *node, const struct address_list *rails)
{
    struct error err;
    uint64_t limit_bytes =
        node->conf.broker.memory_limit != 0 ? node->conf.broker.memory_limit : GIB;
    node->budget = (struct budget){ "memory", "broker.memory_limit", limit_bytes, 0 };
    node->locked = (struct budget){ "locked memory", "the limit", UINT64_MAX, 0 };
    pthread_mutex_init(&node->lost_acks.lock, NULL);
    node->patterns = (struct patterns)PATTERNS_INITIALIZER;
    watchers_init(&node->watchers, post);
    node->inventory = inventory_create();
    affinity_init(&node->affinity, node->core_count);
    node->server->is_off = false;
    if (node->conf.cluster.etcd[0] != '\0')
        join_cluster(node);
    for (unsigned i = 0; i < node->core_count; i++)
        start_core(node, i);
    for (unsigned i = 0; i < rails->count; i++) {
        check_ok(
            sim_transport.listen(&node->listeners[i], &node->cores->core, &rails->items[i], &err),
            &err);
        node->listeners[i]->on_arrival = on_arrival;
        node->listeners[i]->owner = node;
    }
    if (node->directory != NULL)
        start_directory(node, rails);
}

void sim_broker_reload(struct sim_node *node, const char *setting)
{
    struct conf fresh;
    struct error err;
    check_ok(conf_copy(&fresh, &node->conf, &err), &err);
    if (setting != NULL)
        check_ok(conf_assign(&fresh, setting, &err), &err);
    for (unsigned i = 0; i < node->core_count; i++)
        broker_reload(node->cores[i].instance, &fresh);
    conf_destroy(&fresh);
}

static void on_stop(struct sim_event *event)
{
    broker_stop(event->core->instance);
}

void sim_broker_stop(struct sim_node *node)
{
    for (unsigned i = 0; i < SIM_RAILS_MAX && node->listeners[i] != NULL; i++)
        sim_transport.unlisten(node->listeners[i]);
    broker_stop(node->cores->instance);
    for (unsigned i = 1; i < node->core_count; i++)
        sim_post(&node->cores[i], on_stop, NULL);
}

void sim_broker_destroy(struct sim_node *node)
{
    for (struct sim_core *core = node->cores; core < node->cores + node->core_count; core++) {
        broker_destroy(core->instance);
        if (conf_persists(&node->conf.broker))
            core->mount.disk.ops->close(&core->mount.disk, core->mount.lock_file);
    }
    if (node->directory != NULL)
        directory_destroy(node->directory);
    inventory_destroy(node->inventory);
    assert_int_equal(atomic_load(&node->budget.used_bytes) + atomic_load(&node->locked.used_bytes),
                     0);
}
