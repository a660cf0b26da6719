/*
 * When and where to try a link again. Attempts back off and take the rails in turn. They stop after
 * pipeline.reconnect_timeout, but not before every rail has had one.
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
 * returns false if there will be none.
 */
bool redial_after(struct redial *redial, const struct link *link, const struct error *loss,
                  bool has_worked);
