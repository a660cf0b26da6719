#include "weir/hosts/launcher.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/flags.h"
#include "weir/hosts/hosts.h"

#define PALS_RANK "PALS_RANKID"
/* Where the file that PALS_APINFO names has the number of ranks, in its versions 1 to 5. */
#define APINFO_SIZE_OFFSET 80
#define APINFO_VERSION_MAX 5

/* An mpirun inside a Slurm job leaves Slurm's variables about, so those come last. */
static const struct launcher {
    const char *rank;
    const char *size;
    const char *step;
} launchers[] = {
    { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE" },
    { "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID" },
    { PALS_RANK, "PMI_SIZE", "PALS_APID" },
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

/* PALS has no variable for it, unless its PMI is in use. Gives `out`, or NULL. */
static const char *read_pals_size(char *out, size_t size)
{
    int32_t head[APINFO_SIZE_OFFSET / sizeof(int32_t) + 1] = { 0 };
    const char *path = getenv("PALS_APINFO");
    FILE *file = path != NULL ? fopen(path, "re") : NULL;
    if (file == NULL)
        return NULL;
    bool is_known =
        fread(head, sizeof(head), 1, file) == 1 && head[0] >= 1 && head[0] <= APINFO_VERSION_MAX;
    fclose(file);
    return is_known ? text_format(out, size, "%" PRId32, head[COUNT_OF(head) - 1]) : NULL;
}

int launcher_read(struct launch *launch, const char *job, struct error *err)
{
    for (const struct launcher *launcher = launchers; launcher < launchers + COUNT_OF(launchers);
         launcher++) {
        const char *rank = getenv(launcher->rank);
        const char *size = getenv(launcher->size);
        char number[16];
        if (rank != NULL && size == NULL && strcmp(launcher->rank, PALS_RANK) == 0)
            size = read_pals_size(number, sizeof(number));
        if (rank == NULL || size == NULL)
            continue;
        if (flags_count(launcher->size, size, 1, HOSTS_MAX, &launch->size, err) < 0 ||
            flags_count(launcher->rank, rank, 0, launch->size - 1, &launch->rank, err) < 0)
            return err->code = -ERROR_CONFLICT;
        name_job(launch, launcher, job);
        return 0;
    }
    if (getenv(PALS_RANK) != NULL)
        return error_set(err, -ERROR_CONFLICT,
                         "--ranks cannot read the number of ranks from PALS_APINFO; set PMI_SIZE "
                         "to it");
    return error_set(err, -ERROR_CONFLICT,
                     "--ranks finds no rank in the environment; start this with srun or mpirun, "
                     "or set PMI_RANK and PMI_SIZE");
}
