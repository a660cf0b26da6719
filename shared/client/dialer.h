/*
 * The dialer makes every link from a client to its broker, and decides when to try again and when
 * to give up. An *attempt* looks the broker's names up, and then dials each address of one rail
 * until a broker takes the link. Attempts back off, and take the rails in turn. They stop once the
 * timeout has passed, but not before every rail has had one. The error's kind may stop them sooner.
 * Each attempt but the first also reads the key file again.
 *
 * In a cluster, attempts at different brokers follow one another at once, and only whole rounds of
 * them back off and can time out. A round also ends at a redirect to a broker that it has asked.
 */
#pragma once

#include "client/contacts.h"
#include "client/key_reader.h"
#include "client/resolver.h"
#include "hop/link.h"

struct dialer_setup {
    struct link_setup link;                /* for each of its links */
    const struct destination *destination; /* it must outlast the dialer */
    struct task *wake;                     /* deferred when dialer_dial() may have work */
    uint64_t timeout_ns;
    bool is_quiet; /* it does not report the attempts that it goes on from */
};

struct dialer {
    struct dialer_setup setup;
    struct contacts contacts;
    struct resolver resolver; /* for the way to the current broker */
    struct key_reader key_reader;
    unsigned rail; /* of this attempt */
    /* The owner sets this while its hello asks for something that must not be done twice. */
    bool is_asking_once;

    bool is_in_attempt;
    unsigned dialed_count; /* addresses, in this attempt */
    struct error refusal;  /* from a broker at an earlier one of those, or no code */

    bool is_redirected; /* to the current broker */
    bool was_led_on;    /* a broker has redirected in this round, or asked for a new link */
    struct error cause; /* the failure of this round that says most, or no code */
    bool is_cause_trouble;
    bool has_met_silence; /* in this round */
    uint64_t answer_ns;   /* how long a broker has for its first word */

    bool has_dialed;
    bool has_missed;   /* some attempt has failed, or some link was lost */
    unsigned failures; /* rounds, in a row */
    unsigned silences; /* links that timed out, in a row */
    bool is_trying;    /* since the last link that worked */
    uint64_t since_ns; /* these two hold while trying */
    uint64_t until_ns;
    struct timer rest;
    uint64_t rest_ns;
    int last_codes[RAILS_MAX];
    unsigned repeats; /* of an error that is final once it keeps coming */
    uint64_t repeated_position;
};

/* The first attempt is due at once. */
void dialer_init(struct dialer *dialer, const struct dialer_setup *setup);
/* Its link must have closed. */
void dialer_destroy(struct dialer *dialer);

/*
 * For an owner that has no link, and wants one. Sets `link` to a new one, or to NULL while the
 * dialer rests or waits for a lookup. Fails if it has given up without a link.
 */
int dialer_dial(struct dialer *dialer, const struct hello *hello, struct link **link,
                struct error *err);

/*
 * For a link that closed too soon; `loss` says how. Reports it and arranges the next try, or gives
 * up. Then it fails, and `loss` says why, with ERROR_AWAY if the timeout has passed.
 */
int dialer_on_lost(struct dialer *dialer, const struct link *link, struct error *loss,
                   bool has_worked);
/* For a link that has done its job, if the owner may want another. */
void dialer_on_done(struct dialer *dialer, const struct link *link);

/* Lets dialers that are yet to start begin at the broker of an open link, and know its cluster. */
void dialer_pass_on(const struct dialer *dialer, const struct link *link,
                    struct destination *destination);

/* Whether it knows of more than one broker. */
static inline bool dialer_has_choice(const struct dialer *dialer)
{
    return dialer->contacts.count > 1;
}

/* Whether a link that has closed was open for long enough to show that the peer works. */
bool dialer_link_lasted(const struct link *link);
