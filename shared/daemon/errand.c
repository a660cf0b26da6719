#include "daemon/errand.h"

#include "reactor/loop.h"

static void on_ended(struct job *job)
{
    struct errand *errand = OWNER_OF(job, struct errand, ending);
    errand->is_running = false;
    if (errand->done != NULL)
        errand->done(errand);
}

static void run_part(struct job *job)
{
    struct errand_part *part = OWNER_OF(job, struct errand_part, job);
    struct errand *errand = part->errand;
    errand->run(errand, &errand->cores[part - errand->parts]);
    if (atomic_fetch_sub(&errand->left_count, 1) == 1)
        loop_post(errand->cores->host.core, &errand->ending);
}

void errand_start(struct errand *errand, struct daemon_core *cores)
{
    ASSERT(!errand->is_running);
    errand->is_running = true;
    errand->cores = cores;
    errand->ending.done = on_ended;
    atomic_store(&errand->left_count, cores->count);
    for (unsigned i = 0; i < cores->count; i++) {
        errand->parts[i] = (struct errand_part){ { .done = run_part }, errand };
        if (i > 0)
            loop_post(cores[i].host.core, &errand->parts[i].job);
    }
    run_part(&errand->parts[0].job);
}
