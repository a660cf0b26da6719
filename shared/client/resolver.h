/*
 * The resolver keeps the rail plan that a dialer's links use. It looks names up on helper threads,
 * and puts each address of an answer into the plan once; after the last, it asks again. A rail that
 * is given in numbers never changes, and needs no helper.
 */
#pragma once

#include "client/destination.h"

struct resolver_job;

struct resolver_rail {
    bool is_named; /* its host, or the NIC that it leaves by, has to be looked up */
    struct resolver_job *running;
    struct resolver_job *answer;
    unsigned taken;           /* of the answer's addresses, or 1 once its error has been */
    struct address last_good; /* it goes first in any answer that still has it */
};

struct resolver {
    struct core *core;
    const struct destination *destination;
    struct task *wake; /* deferred when a lookup has ended */
    struct rail_plan plan;
    struct resolver_rail rails[RAILS_MAX];
};

/* The caller has set the first three fields. */
void resolver_init(struct resolver *resolver);
/* A lookup cannot be interrupted. One that is running ends by itself, and its answer is dropped. */
void resolver_destroy(struct resolver *resolver);

/* Drops every answer, and looks each name up again. No link may be using the plan. */
void resolver_refresh(struct resolver *resolver);
bool resolver_is_busy(const struct resolver *resolver);
/* Puts every rail's first address into the plan, without taking it. No link may be using that. */
void resolver_fill_plan(struct resolver *resolver);

/* Whether the rail's answer has an address that has not been taken. */
bool resolver_has_more(const struct resolver *resolver, unsigned rail);
/* Puts the rail's next address into the plan. Gives -EINPROGRESS while it is being looked up. */
int resolver_take(struct resolver *resolver, unsigned index, struct error *err);
/* A broker has answered at the address that the plan has for this rail. */
void resolver_note_good(struct resolver *resolver, unsigned rail);
