/* Finds the host's daemons anew for each sample, and keeps hold of those that it has seen. */
#pragma once

#include "rdma-stat/subject.h"

#define SURVEY_FOLDERS_MAX 2

struct survey {
    char folders[SURVEY_FOLDERS_MAX][PATH_MAX];
    unsigned folder_count;
    struct list subjects;
    json_t *warned; /* the paths that could not be read */
    uint64_t sampled_ns;
    double seconds; /* between the last two samples, or 0 */
};

/* In $WEIR_RUNTIME_DIR if that is set, or else the system's folder and the user's own. */
int survey_open(struct survey *survey, struct error *err);
void survey_close(struct survey *survey);
/* Returns an array of the subjects' entries. */
json_t *survey_sample(struct survey *survey);
