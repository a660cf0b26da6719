/*
 * Which points a sweep tries. A budget is spent a third at random, and the rest on changing one
 * setting of the best point so far. Then all that were tried get their repeats.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "weir/sweep/results.h"

#define DRAWS_NEAR_BEST 64

struct search {
    struct sweep *sweep;
    trial_fn *make_trial;
    unsigned short random_state[3];
};

static size_t draw(struct search *search, size_t count)
{
    return (size_t)nrand48(search->random_state) % count;
}

static struct candidate *enter(struct sweep *sweep, struct point point)
{
    struct candidate *candidate = &sweep->candidates[sweep->candidate_count++];
    *candidate = (struct candidate){ point, space_describe(sweep->space, point), json_array() };
    return candidate;
}

static bool is_entered(const struct sweep *sweep, struct point point)
{
    for (size_t i = 0; i < sweep->candidate_count; i++)
        if (memcmp(&sweep->candidates[i].point, &point, sizeof(point)) == 0)
            return true;
    return false;
}

/* Half the steps go to the next value, which suits sizes and counts. */
static struct point draw_neighbour(struct search *search, struct point point)
{
    size_t axis = draw(search, json_array_size(search->sweep->space));
    size_t size = space_axis_size(search->sweep->space, axis);
    size_t next = point.choices[axis] + 2 * draw(search, 2) - 1;
    point.choices[axis] =
        (uint8_t)(draw(search, 2) == 0 && next < size ? next : draw(search, size));
    return point;
}

static struct point draw_new_point(struct search *search, const struct candidate *best)
{
    const struct sweep *sweep = search->sweep;
    struct point point = { 0 };
    for (unsigned i = 0; best != NULL && i < DRAWS_NEAR_BEST; i++)
        if (!is_entered(sweep, point = draw_neighbour(search, best->point)))
            return point;
    for (size_t axis = 0; axis < json_array_size(sweep->space); axis++)
        point.choices[axis] = (uint8_t)draw(search, space_axis_size(sweep->space, axis));
    while (is_entered(sweep, point))
        space_step(sweep->space, &point);
    return point;
}

static int try_once(struct search *search, struct candidate *candidate)
{
    search->sweep->trials_made++;
    return search->make_trial(search->sweep, candidate);
}

static int explore(struct search *search)
{
    struct sweep *sweep = search->sweep;
    const struct candidate *best = NULL;
    while (sweep->trials_made < sweep->budget && sweep->candidate_count < POINTS_MAX &&
           (double)sweep->candidate_count < space_size(sweep->space)) {
        bool is_climbing = 3 * sweep->trials_made >= sweep->budget;
        struct candidate *candidate =
            enter(sweep, draw_new_point(search, is_climbing ? best : NULL));
        if (try_once(search, candidate) < 0)
            return error_code(&sweep->error);
        struct score score = score_of(sweep, candidate);
        if (score.status == SCORE_SKIPPED)
            sweep->trials_made--;
        else if (best == NULL || score_compare(score, score_of(sweep, best)) < 0)
            best = candidate;
    }
    return 0;
}

/* Gives each candidate that can run its next repeat, in a fresh order. */
static int make_round(struct search *search, uint64_t round)
{
    struct sweep *sweep = search->sweep;
    size_t *order = allocate(sweep->candidate_count, sizeof(*order));
    size_t count = 0;
    int status = 0;
    for (size_t i = 0; i < sweep->candidate_count; i++) {
        const struct candidate *candidate = &sweep->candidates[i];
        if (json_array_size(candidate->trials) != round ||
            score_of(sweep, candidate).status >= SCORE_FAILED)
            continue;
        size_t other = draw(search, count + 1);
        order[count++] = order[other];
        order[other] = i;
    }
    sweep->trials_planned = sweep->trials_made + count * (sweep->repeats - round);
    for (size_t i = 0; status == 0 && i < count; i++)
        status = try_once(search, &sweep->candidates[order[i]]);
    free(order);
    return status;
}

int search_run(struct sweep *sweep, trial_fn *make_trial)
{
    struct search search = { sweep,
                             make_trial,
                             { 0x330e, (unsigned short)sweep->seed,
                               (unsigned short)(sweep->seed >> 16) } };
    struct point point = { 0 };
    int status = 0;
    sweep->candidates = allocate(POINTS_MAX, sizeof(*sweep->candidates));
    sweep->trials_planned = sweep->budget * sweep->repeats;
    if (sweep->budget != 0 && (double)sweep->budget < space_size(sweep->space))
        status = explore(&search);
    else
        do
            enter(sweep, point);
        while (space_step(sweep->space, &point));
    for (uint64_t round = 0; status == 0 && round < sweep->repeats; round++)
        status = make_round(&search, round);
    return status;
}

void search_destroy(struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->candidate_count; i++) {
        json_decref(sweep->candidates[i].description);
        json_decref(sweep->candidates[i].trials);
    }
    free(sweep->candidates);
}
