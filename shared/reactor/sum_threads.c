#include "reactor/sum_threads.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "reactor/thread.h"

/* Waking takes about as long as a share of the work does. */
#define SPIN_NS (50 * MICROSECOND)

struct sum_thread {
    struct thread thread;
    struct sum_thread_setup setup;
    atomic_bool is_taken;  /* by a core */
    atomic_bool has_offer; /* whoever clears it, the thread or that core, has settled the offer */
    atomic_bool is_ending;
    sem_t offered;
    sem_t done;
    void (*work)(void *subject, bool is_helper);
    void *subject;
};

static void await(sem_t *event, bool spins)
{
    for (uint64_t until_ns = clock_now_ns() + SPIN_NS; spins && clock_now_ns() < until_ns;)
        if (sem_trywait(event) == 0)
            return;
    while (sem_wait(event) < 0)
        ASSERT(errno == EINTR);
}

static void *serve(void *argument)
{
    struct sum_thread *thread = argument;
    pthread_setaffinity_np(pthread_self(), sizeof(cpu_set_t), &thread->setup.cpus);
    for (bool has_worked = false; !atomic_load(&thread->is_ending);) {
        await(&thread->offered, has_worked && thread->setup.spins);
        has_worked = atomic_exchange(&thread->has_offer, false);
        if (has_worked) {
            thread->work(thread->subject, true);
            sem_post(&thread->done);
        }
    }
    return NULL;
}

static void destroy(struct sum_thread *thread)
{
    sem_destroy(&thread->offered);
    sem_destroy(&thread->done);
    free(thread);
}

int sum_thread_start(struct sum_thread **out, const struct sum_thread_setup *setup,
                     struct error *err)
{
    struct sum_thread *thread = calloc(1, sizeof(*thread));
    if (thread == NULL)
        return error_no_memory(err);
    thread->setup = *setup;
    sem_init(&thread->offered, 0, 0);
    sem_init(&thread->done, 0, 0);
    if (thread_start(&thread->thread, serve, thread, err) < 0) {
        destroy(thread);
        return error_code(err);
    }
    *out = thread;
    return 0;
}

void sum_thread_stop(struct sum_thread *thread)
{
    atomic_store(&thread->is_ending, true);
    sem_post(&thread->offered);
    pthread_join(thread->thread.id, NULL);
    destroy(thread);
}

struct sum_team sum_team_take(const struct sum_team *team, uint64_t most)
{
    struct sum_team taken = { 0 };
    for (unsigned i = 0; i < team->count && taken.count < most; i++) {
        struct sum_thread *thread = team->threads[i];
        const _Atomic uint64_t *stream_count = thread->setup.stream_count;
        if ((stream_count == NULL || atomic_load(stream_count) == 0) &&
            !atomic_exchange(&thread->is_taken, true))
            taken.threads[taken.count++] = thread;
    }
    return taken;
}

void sum_team_run(const struct sum_team *taken, void (*work)(void *subject, bool is_helper),
                  void *subject)
{
    for (unsigned i = 0; i < taken->count; i++) {
        struct sum_thread *thread = taken->threads[i];
        thread->work = work;
        thread->subject = subject;
        atomic_store(&thread->has_offer, true);
        sem_post(&thread->offered);
    }
    work(subject, false);
    for (unsigned i = 0; i < taken->count; i++) {
        struct sum_thread *thread = taken->threads[i];
        if (!atomic_exchange(&thread->has_offer, false))
            await(&thread->done, thread->setup.spins);
        atomic_store(&thread->is_taken, false);
    }
}
