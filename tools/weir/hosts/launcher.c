#include "weir/hosts/launcher.h"

#include <ctype.h>
#include <stdlib.h>

#include "daemon/flags.h"
#include "weir/hosts/hosts.h"

/* An mpirun inside a Slurm job leaves Slurm's variables about, so those come last. */
static const struct launcher {
    const char *rank;
    const char *size;
    const char *step;
} launchers[] = {
    { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE" },
    { "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID" },
    { "PMI_RANK", "PMI_SIZE", "PMI_JOBID" },
    { "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID" },
};

static void name_job(struct launch *launch, const struct launcher *launcher, const char *job)
{
    const char *const parts[] = { job, getenv("SLURM_JOB_ID"), getenv("PBS_JOBID"),
                                  getenv("LSB_JOBID"), getenv(launcher->step) };
    text_format(launch->job, sizeof(launch->job), "%" PRIu64, launch->size);
    for (size_t i = 0; i < (job != NULL ? 1 : COUNT_OF(parts)); i++)
        if (parts[i] != NULL)
            text_append(launch->job, sizeof(launch->job), "-%s", parts[i]);
    for (char *at = launch->job; *at != '\0'; at++)
        if (!isalnum((unsigned char)*at) && *at != '-' && *at != '.')
            *at = '_';
}

int launcher_read(struct launch *launch, const char *job, struct error *err)
{
    for (const struct launcher *launcher = launchers; launcher < launchers + COUNT_OF(launchers);
         launcher++) {
        const char *rank = getenv(launcher->rank);
        const char *size = getenv(launcher->size);
        if (rank == NULL || size == NULL)
            continue;
        if (flags_count(launcher->size, size, 1, HOSTS_MAX, &launch->size, err) < 0 ||
            flags_count(launcher->rank, rank, 0, launch->size - 1, &launch->rank, err) < 0)
            return err->code = -ERROR_CONFLICT;
        name_job(launch, launcher, job);
        return 0;
    }
    return error_set(err, -ERROR_CONFLICT,
                     "--ranks finds no rank in the environment; start this with srun or mpirun, "
                     "or set PMI_RANK and PMI_SIZE");
}
