#include "reactor/workers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "reactor/loop.h"
#include "reactor/thread.h"

#define SHORTEST_PAUSE_NS (100 * MICROSECOND)
#define LONGEST_PAUSE_NS (20 * MILLISECOND)

struct workers {
    struct core *core;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list jobs;
    unsigned job_count;
    unsigned busy_count;
    unsigned thread_count;
    unsigned threads_max;
    bool ending;
    int interrupt_event; /* or -1, for WORKERS_FINISH */
    atomic_bool interrupted;
    struct thread threads[];
};

static _Thread_local struct workers *own_workers;

static struct job *next_job(struct workers *workers, bool was_busy)
{
    pthread_mutex_lock(&workers->lock);
    workers->busy_count -= was_busy;
    while (workers->job_count == 0 && !workers->ending)
        pthread_cond_wait(&workers->wake, &workers->lock);
    struct job *job = LIST_FIRST(&workers->jobs, struct job, node);
    if (job != NULL) {
        list_remove(&job->node);
        workers->job_count--;
        workers->busy_count++;
    }
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *work(void *argument)
{
    own_workers = argument;
    for (struct job *job = next_job(own_workers, false); job != NULL;
         job = next_job(own_workers, true)) {
        job->work(job);
        loop_post(own_workers->core, job);
    }
    return NULL;
}

/* Or it would share the one CPU of the core that started it. */
static void bind_thread(const struct workers *workers, const struct thread *thread)
{
    pthread_setaffinity_np(thread->id, sizeof(cpu_set_t), loop_helper_cpus(workers->core));
}

static int add_thread(struct workers *workers, struct error *err)
{
    struct thread *thread = &workers->threads[workers->thread_count];
    if (thread_start(thread, work, workers, err) < 0)
        return error_code(err);
    bind_thread(workers, thread);
    workers->thread_count++;
    return 0;
}

int workers_create(struct workers **out, struct core *core, unsigned threads_max,
                   enum workers_ending ending, struct error *err)
{
    struct workers *workers = calloc(1, sizeof(*workers) + threads_max * sizeof(struct thread));
    if (workers == NULL)
        return error_no_memory(err);
    workers->core = core;
    workers->threads_max = threads_max;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    list_init(&workers->jobs);
    workers->interrupt_event = -1;
    int status =
        ending == WORKERS_INTERRUPT && (workers->interrupt_event = eventfd(0, EFD_CLOEXEC)) < 0
            ? error_system(err, -errno, "cannot make an eventfd")
        : ending == WORKERS_IF_NEEDED ? 0
                                      : add_thread(workers, err);
    if (status < 0)
        workers_destroy(workers);
    else
        *out = workers;
    return status;
}

void workers_bind(struct workers *workers)
{
    for (unsigned i = 0; i < workers->thread_count; i++)
        bind_thread(workers, &workers->threads[i]);
}

void workers_submit(struct workers *workers, struct job *job)
{
    struct error ignored;
    if (workers->thread_count == 0 && add_thread(workers, &ignored) < 0) {
        job->work(job);
        loop_post(workers->core, job);
        return;
    }
    pthread_mutex_lock(&workers->lock);
    list_append(&workers->jobs, &job->node);
    bool short_handed = ++workers->job_count + workers->busy_count > workers->thread_count;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->wake);
    if (short_handed && workers->thread_count < workers->threads_max)
        add_thread(workers, &ignored);
}

void workers_destroy(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->ending = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->wake);
    if (workers->interrupt_event >= 0) {
        atomic_store(&workers->interrupted, true);
        eventfd_write(workers->interrupt_event, 1);
    }
    for (unsigned i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i].id, NULL);
    if (workers->interrupt_event >= 0)
        close(workers->interrupt_event);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

bool workers_interrupted(void)
{
    return own_workers != NULL && atomic_load(&own_workers->interrupted);
}

int workers_poll(struct pollfd *wanted, unsigned count, uint64_t deadline_ns)
{
    struct pollfd all[WORKERS_POLL_MAX + 1];
    ASSERT(count <= WORKERS_POLL_MAX);
    for (unsigned i = 0; i < count; i++)
        all[i] = wanted[i];
    all[count] = (struct pollfd){ .fd = own_workers != NULL ? own_workers->interrupt_event : -1,
                                  .events = POLLIN };
    const struct timespec timeout =
        clock_timespec(deadline_ns - min_u64(deadline_ns, clock_now_ns()));
    int ready = ppoll(all, count + 1, deadline_ns == FOREVER ? NULL : &timeout, NULL);
    if (all[count].revents != 0) {
        errno = ECANCELED;
        return -1;
    }
    for (unsigned i = 0; i < count; i++)
        wanted[i] = all[i];
    return ready;
}

int workers_pause(uint64_t *pause_ns)
{
    *pause_ns = min_u64(max_u64(2 * *pause_ns, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
    workers_poll(NULL, 0, clock_now_ns() + *pause_ns);
    return workers_interrupted() ? -ECANCELED : 0;
}
