/*
 * A flaw is a run of records, or an aside, that could not be read. A log lists those that it has
 * come across since it was loaded, so that a replica can have them repaired from the others.
 */
#pragma once

#include "store/aside_index.h"

/* One more than this is found again by its next reader. */
#define FLAWS_MAX 16

enum flaw_state {
    FLAW_IN_HAND, /* so a reader waits for the outcome */
    FLAW_PUT_OFF, /* a replica that may have it is away */
    FLAW_LASTING, /* no replica has it */
};

struct flaw {
    struct span positions;
    bool is_aside;
    struct aside aside;

    /* These start as zeros, and belong to whoever repairs it. */
    enum flaw_state state;
    uint64_t lacking[REPLICAS_MAX]; /* the replicas that are known to lack it too */
    unsigned attempts;
    uint64_t due_ns;
};

struct flaws {
    struct flaw items[FLAWS_MAX];
    unsigned count;
};

/* What the results point to lasts until the next removal. Each is NULL if there is none. */
struct flaw *flaws_find(struct flaws *flaws, uint64_t position);
struct flaw *flaws_find_aside(struct flaws *flaws, const struct aside *aside);

/* Each does nothing for one that is known. */
void flaws_add(struct flaws *flaws, struct span positions);
void flaws_add_aside(struct flaws *flaws, const struct aside *aside);

void flaws_remove(struct flaws *flaws, struct flaw *flaw);
/* Takes those positions off the start of every flaw of records that starts among them. */
void flaws_clear(struct flaws *flaws, struct span positions);
/* Forgets all that lies outside those positions, or is not in that index. */
void flaws_keep(struct flaws *flaws, struct span positions, const struct aside_index *index);

unsigned flaws_count(const struct flaws *flaws, enum flaw_state state);
/* The flaw of records that ends last, or an empty span. */
struct span flaws_latest(const struct flaws *flaws);
