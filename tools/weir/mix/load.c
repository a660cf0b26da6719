#include "weir/mix/load.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/allocate.h"
#include "reactor/thread.h"
#include "stats/json.h"
#include "weir/mix/stock.h"
#include "weir/mix/target.h"

struct tally {
    uint64_t bytes;
    uint64_t errors;
    struct histogram latency;
};

struct worker {
    struct load *load;
    struct thread thread;
    void *buffer;
};

struct load {
    struct conf conf;
    struct mix mix;
    struct load_setup setup;
    char prefix[NAME_BYTES];
    struct target *target;
    struct worker *workers;
    size_t worker_count;
    atomic_bool is_cancelled;

    /* A worker holds the lock all the time, except while it waits or is in a call to the target. */
    pthread_mutex_t lock;
    pthread_cond_t released;
    struct stock stock;
    uint64_t random;
    uint64_t made_count;
    int64_t credits[MIX_ITEMS_MAX];
    size_t ready_count;
    size_t done_count;
    uint64_t started_ns; /* 0 until it is released */
    uint64_t finished_ns;
    uint64_t cpu_ns; /* the process's at the start, and in the end what it has used since */
    uint64_t prepared_count;
    uint64_t refill_count;
    uint64_t dealt_count;            /* after the warm-up */
    uint64_t performed_count;        /* in it too */
    uint64_t moved[OPERATION_COUNT]; /* likewise */
    struct tally tallies[OPERATION_COUNT];
    struct error error;
};

static uint64_t process_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return clock_ns(used);
}

static void note_failure(struct load *load, enum operation operation, const struct object *object,
                         struct error *err)
{
    if (load->is_cancelled)
        return;
    load->tallies[operation].errors++;
    error_format_prefix(err, "the %s of %s failed", operation_names[operation], object->name);
    load->error = *err;
    load->is_cancelled = true;
}

/* Returns whether it succeeded. */
static bool perform(struct worker *worker, enum operation operation, const struct object *object,
                    uint64_t *latency_ns)
{
    struct load *load = worker->load;
    const struct call call = { load->target, object, worker->buffer, &load->is_cancelled };
    struct error err;
    pthread_mutex_unlock(&load->lock);
    uint64_t start_ns = clock_now_ns();
    int status = load->target->perform[operation](&call, &err);
    *latency_ns = clock_now_ns() - start_ns;
    pthread_mutex_lock(&load->lock);
    if (status < 0)
        note_failure(load, operation, object, &err);
    return status == 0;
}

/* Gives NULL after a failure. */
static struct object *put_new(struct worker *worker, const struct object_sizes *sizes,
                              uint64_t *latency_ns)
{
    struct load *load = worker->load;
    struct object *object = allocate(1, sizeof(*object));
    text_format(object->name, sizeof(object->name), "%s-%" PRIu64, load->prefix,
                load->made_count++);
    object->seed = random_next(&load->random);
    object->bytes = object_draw_size(sizes, &load->random);
    if (perform(worker, OPERATION_PUT, object, latency_ns))
        return object;
    free(object);
    return NULL;
}

static size_t first_set(const struct mix_item *item)
{
    return (size_t)__builtin_ctzll(item->sets);
}

static void prepare(struct worker *worker)
{
    struct load *load = worker->load;
    struct mix_list *list = &load->mix.prepared;
    uint64_t untimed_ns = 0;
    for (struct mix_item *item = list->items; item < list->items + list->count; item++) {
        while (item->amount > 0 && !load->is_cancelled) {
            item->amount--;
            struct object *object = put_new(worker, &item->sizes, &untimed_ns);
            if (object != NULL)
                stock_add(&load->stock, first_set(item), object);
            load->prepared_count += object != NULL;
        }
    }
}

/* A smooth weighted round robin: at any moment each count is close to its share, with no luck. */
static const struct mix_item *deal(struct load *load)
{
    const struct mix_list *list = &load->mix.weighted;
    int64_t total = 0;
    size_t richest = 0;
    for (size_t i = 0; i < list->count; i++) {
        total += (int64_t)list->items[i].amount;
        load->credits[i] += (int64_t)list->items[i].amount;
        richest = load->credits[i] > load->credits[richest] ? i : richest;
    }
    load->credits[richest] -= total;
    return &list->items[richest];
}

/* If none is free it makes one, so that neither the weights nor the operation suffer. */
static struct object *obtain(struct worker *worker, const struct mix_item *item)
{
    struct load *load = worker->load;
    bool is_delete = item->operation == OPERATION_DELETE;
    uint64_t untimed_ns = 0;
    struct object *object = (is_delete ? stock_take : stock_borrow)(&load->stock, item->sets,
                                                                    random_next(&load->random));
    if (object != NULL)
        return object;
    load->refill_count++;
    object = put_new(worker, &load->mix.sets[first_set(item)].sizes, &untimed_ns);
    if (object != NULL && !is_delete) {
        object->users = 1;
        stock_add(&load->stock, first_set(item), object);
    }
    return object;
}

/* Returns whether it succeeded. `bytes` are those that it moved. */
static bool operate(struct worker *worker, const struct mix_item *item, uint64_t *bytes,
                    uint64_t *latency_ns)
{
    struct load *load = worker->load;
    enum operation operation = item->operation;
    struct object *object = operation == OPERATION_PUT ? put_new(worker, &item->sizes, latency_ns)
                                                       : obtain(worker, item);
    if (object == NULL)
        return false;
    bool is_done = operation == OPERATION_PUT || perform(worker, operation, object, latency_ns);
    *bytes = operation == OPERATION_PUT || operation == OPERATION_GET ? object->bytes : 0;
    if (operation == OPERATION_DELETE && is_done)
        free(object);
    else if (operation == OPERATION_PUT || operation == OPERATION_DELETE)
        stock_add(&load->stock, first_set(item), object);
    else
        object->users--;
    return is_done;
}

static uint64_t measured_from_ns(const struct load *load)
{
    return clock_after(load->started_ns, load->setup.warmup_ns);
}

/* An operation counts if it is dealt after the warm-up, and the run waits for the last. */
static void operate_until_the_end(struct worker *worker)
{
    struct load *load = worker->load;
    const struct workload_conf *workload = &load->conf.workload;
    uint64_t end_ns = clock_after(measured_from_ns(load), workload->duration_ns);
    uint64_t count_max =
        workload->operations != OPERATIONS_UNLIMITED ? workload->operations : UINT64_MAX;
    for (uint64_t now_ns = 0; (now_ns = clock_now_ns()) < end_ns && !load->is_cancelled &&
                              load->dealt_count < count_max;) {
        const struct mix_item *item = deal(load);
        bool is_measured = now_ns >= measured_from_ns(load);
        uint64_t bytes = 0;
        uint64_t latency_ns = 0;
        load->dealt_count += is_measured;
        if (!operate(worker, item, &bytes, &latency_ns))
            return;
        load->performed_count++;
        load->moved[item->operation] += bytes;
        if (is_measured) {
            load->tallies[item->operation].bytes += bytes;
            histogram_record(&load->tallies[item->operation].latency, latency_ns);
        }
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct load *load = worker->load;
    pthread_mutex_lock(&load->lock);
    prepare(worker);
    load->ready_count++;
    while (load->started_ns == 0 && !load->is_cancelled)
        pthread_cond_wait(&load->released, &load->lock);
    operate_until_the_end(worker);
    if (++load->done_count == load->worker_count) {
        load->finished_ns = clock_now_ns();
        load->cpu_ns = process_cpu_ns() - load->cpu_ns;
    }
    pthread_mutex_unlock(&load->lock);
    return NULL;
}

static int start_workers(struct load *load, struct error *err)
{
    int status = 0;
    load->workers = allocate(load->conf.workload.concurrency, sizeof(*load->workers));
    pthread_mutex_lock(&load->lock);
    while (status == 0 && load->worker_count < load->conf.workload.concurrency) {
        struct worker *worker = &load->workers[load->worker_count];
        worker->load = load;
        worker->buffer = require_memory(aligned_alloc(BLOCK_BYTES, TARGET_BUFFER_BYTES));
        status = thread_start(&worker->thread, work, worker, err);
        if (status < 0)
            free(worker->buffer);
        load->worker_count += status == 0;
    }
    pthread_mutex_unlock(&load->lock);
    return status < 0 ? conf_blame(&load->conf, "workload.concurrency", err) : 0;
}

static int open_target(struct load *load, struct error *err)
{
    struct mix_target where;
    if (workload_read_target(&load->conf, &where, err) < 0)
        return error_code(err);
    load->target = where.kind == TARGET_BROKER ? broker_target_create(&load->conf)
                                               : folder_target_create(where, load->prefix, err);
    return load->target != NULL ? 0 : conf_blame(&load->conf, "workload.target", err);
}

struct load *load_create(const struct load_setup *setup, struct error *err)
{
    struct load *load = allocate(1, sizeof(*load));
    load->setup = *setup;
    text_format(load->prefix, sizeof(load->prefix), "%s", setup->prefix);
    load->random = name_hash(load->prefix);
    pthread_mutex_init(&load->lock, NULL);
    pthread_cond_init(&load->released, NULL);
    if (conf_copy(&load->conf, setup->conf, err) == 0 &&
        workload_read_mix(&load->conf, &load->mix, err) == 0 && open_target(load, err) == 0 &&
        start_workers(load, err) == 0)
        return load;
    load_destroy(load);
    return NULL;
}

void load_release(struct load *load)
{
    pthread_mutex_lock(&load->lock);
    load->cpu_ns = process_cpu_ns();
    load->started_ns = clock_now_ns();
    pthread_cond_broadcast(&load->released);
    pthread_mutex_unlock(&load->lock);
}

static json_t *operations_to_json(const struct load *load)
{
    json_t *operations = json_object();
    for (enum operation i = 0; i < OPERATION_COUNT; i++) {
        const struct tally *tally = &load->tallies[i];
        json_object_set_new(operations, operation_names[i],
                            json_pack("{so so so so}", "count",
                                      json_count(cell_get(&tally->latency.count)), "bytes",
                                      json_count(tally->bytes), "errors", json_count(tally->errors),
                                      "latency_ns", histogram_to_full_json(&tally->latency)));
    }
    return operations;
}

static void add_outcome(json_t *state, const struct load *load)
{
    uint64_t offset_ns = load->setup.clock_offset_ns;
    json_object_update(state, load->target->facts);
    json_merge(state, json_pack("{ss so so so so so}", "prefix", load->prefix, "prepared",
                                json_count(load->prepared_count), "refills",
                                json_count(load->refill_count), "performed",
                                json_count(load->performed_count), "cpu_ns",
                                json_count(load->cpu_ns), "operations", operations_to_json(load)));
    json_merge(state,
               json_pack("{so so so}", "started_ns", json_count(load->started_ns + offset_ns),
                         "measured_from_ns", json_count(measured_from_ns(load) + offset_ns),
                         "finished_ns", json_count(load->finished_ns + offset_ns)));
}

json_t *load_to_json(struct load *load)
{
    pthread_mutex_lock(&load->lock);
    bool is_done = load->done_count == load->worker_count || load->error.code != 0;
    json_t *state = json_pack("{sb sb so* so so}", "is_ready",
                              load->ready_count == load->worker_count, "is_done", is_done, "error",
                              load->error.code != 0 ? json_readable(load->error.text) : NULL,
                              "bytes_put", json_count(load->moved[OPERATION_PUT]), "bytes_got",
                              json_count(load->moved[OPERATION_GET]));
    if (is_done)
        add_outcome(state, load);
    pthread_mutex_unlock(&load->lock);
    return state;
}

static void close_target(struct load *load)
{
    struct target *target = load->target;
    bool discards = target->discard != NULL && !load->setup.keeps_objects;
    for (size_t set = 0; discards && set < load->mix.set_count; set++)
        for (size_t i = 0; i < load->stock.sets[set].count; i++)
            target->discard(target, load->stock.sets[set].objects[i]);
    target->destroy(target, load->setup.keeps_objects);
}

void load_destroy(struct load *load)
{
    if (load == NULL)
        return;
    pthread_mutex_lock(&load->lock);
    load->is_cancelled = true;
    pthread_cond_broadcast(&load->released);
    pthread_mutex_unlock(&load->lock);
    for (size_t i = 0; i < load->worker_count; i++) {
        pthread_join(load->workers[i].thread.id, NULL);
        free(load->workers[i].buffer);
    }
    if (load->target != NULL)
        close_target(load);
    stock_destroy(&load->stock);
    pthread_cond_destroy(&load->released);
    pthread_mutex_destroy(&load->lock);
    conf_destroy(&load->conf);
    free(load->workers);
    free(load);
}
