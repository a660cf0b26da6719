/* A sweep: runs over the points of a space. What its parts share. */
#pragma once

#include "weir/run/plan.h"
#include "weir/sweep/journal.h"
#include "weir/sweep/space.h"

#define REPEATS_MAX 100

/* A point that the sweep has taken up. */
struct candidate {
    struct point point;
    json_t *description; /* from space_describe() */
    json_t *trials;      /* one for each repeat so far */
};

struct sweep {
    struct run_plan plan;
    json_t *space;
    const struct metric *rank;
    bool is_of_mixes;
    uint64_t repeats;
    uint64_t budget; /* in points; 0 for the whole grid */
    uint64_t seed;
    struct journal journal;
    struct candidate *candidates;
    size_t candidate_count;
    uint64_t trials_made;
    uint64_t trials_planned;
    struct error error;
};

/* The plan has its hosts. With no `folder`, it makes a new one. Returns the exit status. */
int sweep_run(struct sweep *sweep, const char *folder);

/*
 * Adds a trial to the candidate: a run, or the search for its highest rate. That is { "status",
 * "reason", "figures", "bottleneck", "warnings", "transport", "hosts" }, where the status is ok,
 * failed or skipped. It fails only if the sweep cannot go on.
 */
int trial_make(struct sweep *sweep, struct candidate *candidate);
/* The first requirement that a trial misses, or NULL. */
const struct requirement *trial_miss(const struct sweep *sweep, const json_t *trial);

typedef int trial_fn(struct sweep *sweep, struct candidate *candidate);

/* Chooses the points and their order. The same seed and figures give the same choices. */
int search_run(struct sweep *sweep, trial_fn *make_trial);
void search_destroy(struct sweep *sweep);
