/*
 * When and where to try a link again. Attempts back off and take the rails in turn. They stop after
 * pipeline.reconnect_timeout, but not before every rail has had one. The error's kind may stop
 * them sooner.
 */
#pragma once

#include "hop/link.h"

struct redial {
    struct core *core;
    const struct pipeline_conf *conf;
    struct task *wake; /* deferred when an attempt becomes due */
    unsigned rail_count;
    unsigned rail;     /* for the next attempt to start on */
    unsigned failures; /* in a row */
    struct timer rest;
    uint64_t rest_ns;
    bool is_trying;    /* since the last link that worked */
    uint64_t until_ns; /* while trying */
    int last_codes[RAILS_MAX];
    unsigned repeats; /* of an error that is final once it keeps coming */
    uint64_t repeated_position;
};

/* The caller has set the first four fields. The first attempt is due at once. */
void redial_init(struct redial *redial);
void redial_destroy(struct redial *redial);

/* Whether to dial now. If so, the caller must. */
bool redial_take_turn(struct redial *redial);

/* Whether a link that has closed was open for long enough to show that the peer works. */
bool redial_link_lasted(const struct link *link);

/*
 * For a link that closed too soon; `loss` says how. Reports it and arranges the next attempt, or
 * returns false if there will be none, and then may add to the words of `loss`.
 */
bool redial_after(struct redial *redial, const struct link *link, struct error *loss,
                  bool has_worked);
