/*
 * Contacts are the brokers that a dialer knows of: its destination's, and those that a cluster has
 * told it of. This file chooses whom to ask next. A *round* asks each at most once.
 */
#pragma once

#include "client/destination.h"

#define CONTACTS_MAX 48

struct contact {
    char *addresses;    /* with commas between; NULL stands for the destination's own rails */
    bool is_seed;       /* only one of its addresses is known, from cluster.brokers */
    bool is_asked;      /* in this round */
    uint8_t rail;       /* of the next attempt */
    uint64_t turn;      /* of its last attempt, or 0 */
    bool is_silent;     /* it has neither answered nor refused */
    uint64_t silent_ns; /* since when */
};

struct contacts {
    const struct destination *destination;
    struct contact brokers[CONTACTS_MAX];
    unsigned count;
    unsigned current;
    uint64_t turns;
    struct destination *way; /* to the last one with `addresses` that was current, or NULL */
};

/* When memory has run out, it does without the brokers that it cannot remember. */
void contacts_init(struct contacts *contacts, const struct destination *destination);
void contacts_destroy(struct contacts *contacts);

static inline struct contact *contacts_current(struct contacts *contacts)
{
    return &contacts->brokers[contacts->current];
}

/* Takes in one broker's addresses, in numbers, and gives its index. */
int contacts_learn(struct contacts *contacts, const char *addresses, struct error *err);
/* The same for several brokers, with spaces between them. It skips those that it cannot use. */
void contacts_learn_all(struct contacts *contacts, const char *brokers);

/* Counts the current broker as asked. The way to it holds until the next call. It never blocks. */
int contacts_ask(struct contacts *contacts, const struct destination **way, struct error *err);
/*
 * Moves to the broker that was asked longest ago, and to a silent one only for want of another.
 * Returns false if all have been asked in this round.
 */
bool contacts_move_on(struct contacts *contacts);
void contacts_begin_round(struct contacts *contacts);

void contacts_note_silence(struct contacts *contacts, uint64_t now_ns);
