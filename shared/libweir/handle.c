/* A handle's life: opening, its thread, stopping and closing. */
#include "libweir/handle.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "libweir/settings.h"
#include "reactor/loop.h"

/* Callers that were built with an earlier header give fewer bytes. These are all that there were.
 */
#define OPTIONS_BYTES_MIN (offsetof(struct weir_options, memory_bytes) + sizeof(size_t))

static void keep_news(struct diag_sink *sink, enum diag_level level, const char *line)
{
    weir_handle *handle = OWNER_OF(sink, weir_handle, sink);
    pthread_mutex_lock(&handle->news_lock);
    text_format(handle->news, sizeof(handle->news), "%s", line);
    pthread_mutex_unlock(&handle->news_lock);
}

/* What goes wrong before a start is a fault of the settings, unless something has run out. */
static void blame_settings(struct error *err)
{
    if (err->code != -ENOMEM && err->code != -EMFILE && err->code != -ENFILE &&
        err->code != -EAGAIN && err->code != -ERROR_TOO_LARGE)
        err->code = -ERROR_CONFLICT;
}

int handle_claim_devices(const struct destination *broker, struct error *err)
{
    static _Atomic pid_t owner;
    pid_t before = 0;
    if (!broker->plan.transport->needs_device ||
        atomic_compare_exchange_strong(&owner, &before, getpid()) || before == getpid())
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "%s cannot be used after a fork, since the parent has used it; fork before "
                     "the first handle is opened, or exec (in Python, use multiprocessing's spawn "
                     "or forkserver)",
                     broker->plan.transport->scheme);
}

static void on_done(void *owner, const struct error *outcome)
{
    ((weir_handle *)owner)->is_client_done = true;
}

static void on_cancel(struct job *job)
{
    weir_handle *handle = OWNER_OF(job, weir_handle, cancel);
    if (handle->is_running)
        handle->role->cancel(handle);
}

/* With "auto", the thread goes where the program's own may. */
static int bind_thread(weir_handle *handle, struct error *err)
{
    const char *key = role_defs[handle->role->counted_as].cores_key;
    struct binding binding = { .numa_node = NO_NUMA_NODE };
    if (cpus_parse(&binding.cpus, conf_text(&handle->conf, key), err) < 0)
        return conf_blame(&handle->conf, key, err);
    sched_getaffinity(0, sizeof(binding.helper_cpus), &binding.helper_cpus);
    if (CPU_COUNT(&binding.cpus) > 0)
        cpus_bind(&binding.cpus);
    loop_bind(handle->core, &binding, handle->conf.pipeline.poll);
    return 0;
}

void handle_move_near(weir_handle *handle, const struct gpu_site *site)
{
    const struct binding *binding = gpu_site_binding(site);
    if (binding == NULL)
        return;
    cpus_bind(&binding->cpus);
    loop_bind(handle->core, binding, handle->conf.pipeline.poll);
}

static void run_client(weir_handle *handle)
{
    const struct client_host host = { .core = handle->core,
                                      .conf = &handle->conf,
                                      .stats = handle->stats,
                                      .find_transport = transport_find,
                                      .unix_offset_ns = clock_unix_offset_ns(),
                                      .on_done = on_done,
                                      .owner = handle };
    struct error err;
    handle->is_running = true;
    if (bind_thread(handle, &err) < 0 || handle->role->start(handle, host, &err) < 0) {
        blame_settings(&err);
        handle->role->fail(handle, &err);
        handle->is_client_done = true;
    }
    while (!handle->is_client_done)
        loop_turn(handle->core);
    handle->is_running = false;
    handle->role->detach(handle);
}

static void *run(void *argument)
{
    weir_handle *handle = argument;
    pthread_setname_np(pthread_self(), "weir");
    run_client(handle);
    monitor_lock(&handle->monitor);
    handle->monitor.core = NULL;
    monitor_unlock(&handle->monitor);
    loop_destroy(handle->core);
    stats_destroy(handle->stats);
    return NULL;
}

/* The loop's helpers and the thread get their sink from the thread that starts them. */
static int start_thread(weir_handle *handle, struct error *err)
{
    struct diag_sink *callers = diag_get_sink();
    diag_set_sink(&handle->sink);
    int status = stats_create(&handle->stats, NULL, handle->role->counted_as, err);
    if (status == 0 && (status = loop_create_light(&handle->core, err)) == 0) {
        handle->monitor.core = handle->core;
        if ((status = thread_start(&handle->thread, run, handle, err)) < 0)
            loop_destroy(handle->core);
    }
    if (status < 0 && handle->stats != NULL)
        stats_destroy(handle->stats);
    diag_set_sink(callers);
    return status;
}

static void destroy(weir_handle *handle)
{
    copies_destroy(&handle->copies);
    if (handle->client != NULL)
        handle->role->destroy(handle);
    tickets_destroy(&handle->tickets);
    monitor_destroy(&handle->monitor);
    pthread_mutex_destroy(&handle->news_lock);
    pthread_mutex_destroy(&handle->join_lock);
    conf_destroy(&handle->conf);
    munmap(handle, sizeof(*handle));
}

static int create(weir_handle **out, const struct handle_role *role,
                  const struct weir_options *options, struct error *err)
{
    static _Atomic uint64_t handle_count;
    weir_handle *handle =
        mmap(NULL, sizeof(*handle), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (handle == MAP_FAILED)
        return error_no_memory(err);
    handle->role = role;
    handle->id = ++handle_count;
    handle->sink.write = keep_news;
    handle->cancel.done = on_cancel;
    pthread_mutex_init(&handle->news_lock, NULL);
    pthread_mutex_init(&handle->join_lock, NULL);
    conf_init(&handle->conf);
    copies_init(&handle->copies, &handle->monitor);
    int status = monitor_init(&handle->monitor, err);
    if (status == 0 && madvise(handle, sizeof(*handle), MADV_WIPEONFORK) < 0)
        status = error_system(err, -errno, "cannot keep the handle from child processes");
    if (status < 0 || settings_read(&handle->conf, options, &handle->is_anonymous, err) < 0 ||
        role->create(handle, options, err) < 0 || start_thread(handle, err) < 0) {
        blame_settings(err);
        destroy(handle);
        return error_code(err);
    }
    *out = handle;
    return 0;
}

static const char *find_fault(const struct weir_options *options)
{
    if (options == NULL || options->size < OPTIONS_BYTES_MIN)
        return "weir_open() needs options whose size is sizeof(struct weir_options)";
    for (size_t i = sizeof(*options); i < options->size; i++)
        if (((const uint8_t *)options)[i] != 0)
            return "the options use what this libweir is too old to know; upgrade it";
    if (options->role < WEIR_SENDER || options->role > WEIR_WATCHER)
        return "the options need a role, such as WEIR_SENDER";
    if ((options->flags & ~(options->role == WEIR_SENDER ? (unsigned)WEIR_RESUME : 0)) != 0)
        return "the options have a flag that is not for this role";
    if (options->memory != NULL && options->role != WEIR_RECEIVER)
        return "only a receiver takes memory in its options; a sender has weir_register()";
    if ((uintptr_t)options->memory % BLOCK_BYTES != 0 ||
        (options->memory == NULL) != (options->memory_bytes == 0))
        return "a receiver's memory needs a size, and must start on a multiple of 4096";
    return NULL;
}

static void join(weir_handle *handle)
{
    pthread_mutex_lock(&handle->join_lock);
    if (!handle->is_joined)
        pthread_join(handle->thread.id, NULL);
    handle->is_joined = true;
    pthread_mutex_unlock(&handle->join_lock);
}

static void cancel_and_destroy(weir_handle *handle)
{
    monitor_lock(&handle->monitor);
    if (handle->monitor.core != NULL)
        loop_post(handle->monitor.core, &handle->cancel);
    monitor_unlock(&handle->monitor);
    join(handle);
    destroy(handle);
}

int weir_open(weir_handle **handle, const struct weir_options *options, int timeout)
{
    const char *fault = handle != NULL ? find_fault(options) : "weir_open() needs a handle to set";
    struct error err;
    if (handle != NULL)
        *handle = NULL;
    if (fault != NULL)
        return handle_misuse(fault);
    const struct handle_role *role = options->role == WEIR_SENDER     ? &sender_role
                                     : options->role == WEIR_RECEIVER ? &receiver_role
                                     : options->role == WEIR_WATCHER  ? &watcher_role
                                                                      : &request_role;
    if (create(handle, role, options, &err) < 0)
        return handle_report(NULL, &err, WEIR_NOT_STORED);
    int result = timeout != 0 ? weir_wait(*handle, WEIR_CONNECTED, 0, timeout) : WEIR_OK;
    if (result < 0) {
        cancel_and_destroy(*handle);
        *handle = NULL;
    }
    return result;
}

enum weir_fate handle_fate(const weir_handle *handle)
{
    struct weir_progress progress;
    handle->role->get_progress(handle, &progress);
    if (handle->role != &sender_role || progress.next == 0)
        return WEIR_NOT_STORED;
    return progress.durable < progress.next ? WEIR_MAYBE_STORED : WEIR_STORED;
}

int weir_stop(weir_handle *handle, int timeout)
{
    struct deadline deadline = deadline_of(timeout, CALL_FINISH);
    struct error err;
    int result = handle_enter(handle, NULL);
    if (result < 0)
        return result;
    int status = handle->role->stop(handle, &deadline, &err);
    result = handle_leave(handle, status, &err, handle_fate(handle));
    if (result != WEIR_TIMEOUT)
        join(handle);
    return result;
}

int weir_close(weir_handle *handle, int timeout)
{
    int result = handle != NULL ? weir_stop(handle, timeout) : WEIR_OK;
    if (handle != NULL && result != WEIR_FORKED)
        cancel_and_destroy(handle);
    return result;
}

int weir_fd(weir_handle *handle)
{
    int result = handle_enter(handle, NULL);
    if (result < 0)
        return result;
    monitor_unlock(&handle->monitor);
    return handle->monitor.fd;
}

int weir_progress(weir_handle *handle, struct weir_progress *progress)
{
    if (progress == NULL)
        return handle_misuse("weir_progress() needs a place for its answer");
    int result = handle_enter(handle, NULL);
    if (result < 0)
        return result;
    handle->role->get_progress(handle, progress);
    progress->gpu_copies = handle->copies.added_count;
    progress->gpu_copies_over = handle->copies.over_count;
    return handle_leave(handle, 0, NULL, WEIR_NOT_STORED);
}

/* The ticket comes first, so that a lack of memory cannot lose a message that has been taken. */
int handle_take(weir_handle *handle, struct weir_message *message, size_t bytes, int timeout,
                struct error *err)
{
    struct deadline deadline = deadline_of(timeout, CALL_TAKE);
    uint64_t ticket = tickets_add(&handle->tickets);
    if (ticket == NO_TICKET)
        return error_no_memory(err);
    void *holder = handle->role->take(handle, message, bytes, &deadline, err);
    if (holder == NULL) {
        tickets_remove(&handle->tickets, ticket);
        return error_code(err);
    }
    tickets_set_holder(&handle->tickets, ticket, holder);
    message_state(message)->handle_id = handle->id;
    message_state(message)->ticket = ticket;
    return 0;
}

int weir_receive(weir_handle *receiver, struct weir_message *message, int timeout)
{
    struct error err;
    int result = message != NULL ? handle_enter(receiver, NULL)
                                 : handle_misuse("weir_receive() needs a message to fill");
    if (result < 0)
        return result;
    int status = receiver->role != &sender_role
                     ? handle_take(receiver, message, 0, timeout, &err)
                     : error_set(&err, -EINVAL, "a sender receives nothing");
    return handle_leave(receiver, status, &err, WEIR_NOT_STORED);
}

int weir_release(weir_handle *handle, struct weir_message *message)
{
    struct error err;
    int result = handle_enter(handle, NULL);
    if (result < 0)
        return result;
    void *holder = message != NULL ? message_holder(message, handle) : NULL;
    if (holder == NULL)
        return handle_leave(
            handle,
            error_set(&err, -EINVAL, "that message is not this handle's, or was released before"),
            &err, WEIR_NOT_STORED);
    if (handle->role->release != NULL)
        handle->role->release(handle, holder);
    message_give_back(message, handle);
    return handle_leave(handle, 0, NULL, WEIR_NOT_STORED);
}
