#include "reactor/workers.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "host/cpus.h"
#include "reactor/loop.h"

#define INTERRUPT_SIGNAL SIGURG

struct workers {
    struct core *core;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list jobs;
    unsigned job_count;
    unsigned idle_count;
    unsigned thread_count;
    unsigned threads_max;
    bool ending;
    atomic_bool interrupted;
    atomic_uint running_count;
    pthread_t threads[];
};

static _Thread_local struct workers *own_workers;

pthread_t thread_start(void *(*run)(void *argument), void *argument)
{
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGUSR1);
    pthread_t thread;
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int status = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0) {
        diag_error("cannot start a thread: %s; check \"ulimit -u\"", strerror(status));
        _exit(EXIT_FAILURE);
    }
    return thread;
}

static struct job *next_job(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->idle_count++;
    while (workers->job_count == 0 && !workers->ending)
        pthread_cond_wait(&workers->wake, &workers->lock);
    workers->idle_count--;
    struct job *job = LIST_FIRST(&workers->jobs, struct job, node);
    if (job != NULL) {
        list_remove(&job->node);
        workers->job_count--;
    }
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *work(void *argument)
{
    own_workers = argument;
    /* Or it would share the one CPU of the core that started it. */
    cpus_bind(loop_helper_cpus(own_workers->core));
    for (struct job *job = NULL; (job = next_job(own_workers)) != NULL;) {
        job->work(job);
        loop_post(own_workers->core, job);
    }
    atomic_fetch_sub(&own_workers->running_count, 1);
    return NULL;
}

struct workers *workers_create(struct core *core, unsigned threads_max)
{
    struct workers *workers = allocate(1, sizeof(*workers) + threads_max * sizeof(pthread_t));
    workers->core = core;
    workers->threads_max = threads_max;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    list_init(&workers->jobs);
    return workers;
}

void workers_submit(struct workers *workers, struct job *job)
{
    pthread_mutex_lock(&workers->lock);
    list_append(&workers->jobs, &job->node);
    bool short_handed = ++workers->job_count > workers->idle_count;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->wake);
    if (short_handed && workers->thread_count < workers->threads_max) {
        atomic_fetch_add(&workers->running_count, 1);
        workers->threads[workers->thread_count++] = thread_start(work, workers);
    }
}

static void on_interrupt(int number)
{
}

/* A signal that lands just before a blocking call is lost, so it is sent until all are gone. */
static void interrupt(struct workers *workers)
{
    const struct sigaction action = { .sa_handler = on_interrupt };
    const struct timespec pause = clock_timespec(200 * MICROSECOND);
    sigaction(INTERRUPT_SIGNAL, &action, NULL);
    atomic_store(&workers->interrupted, true);
    while (atomic_load(&workers->running_count) > 0) {
        for (unsigned i = 0; i < workers->thread_count; i++)
            pthread_kill(workers->threads[i], INTERRUPT_SIGNAL);
        nanosleep(&pause, NULL);
    }
}

void workers_destroy(struct workers *workers, enum workers_ending ending)
{
    pthread_mutex_lock(&workers->lock);
    workers->ending = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->wake);
    if (ending == WORKERS_INTERRUPT)
        interrupt(workers);
    for (unsigned i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

bool workers_interrupted(void)
{
    return own_workers != NULL && atomic_load(&own_workers->interrupted);
}
