/* What a run has heard from its agents. Its times are all the coordinator's. */
#pragma once

#include "stats/counters.h"
#include "weir/run/layout.h"
#include "weir/run/timeline.h"

/* The daemons as they were at one moment. */
struct poll {
    json_t *daemons; /* by the number of their part; null for one that has yet to start */
    uint64_t now_ns;
    json_t *quotas; /* each host's, if it was a full poll */
    json_t *loads;  /* each host's, in a mix; null where it has none */
};

struct record {
    const struct hosts *hosts;
    struct layout layout;
    json_t *own_settings; /* { KEY: TEXT } for each part, on top of the run's */
    json_t *file_system;  /* the first log's */
    bool is_divided;      /* the senders have one input between them */
    bool is_packed;       /* the senders make archives */
    bool unpacks;         /* the receivers rebuild files */
    struct poll warm;     /* that ended the warm-up */
    struct poll latest;
    struct timeline *timelines; /* for each host */
};

void record_destroy(struct record *record);

/* Takes in the hosts' replies to a poll. */
void record_poll(struct record *record);
/* Adds the latest poll to the timelines. */
void record_progress(struct record *record);

static inline json_t *record_daemon(const struct record *record, size_t instance)
{
    return json_array_get(record->latest.daemons, instance);
}

/* Whether any sender or receiver has yet to exit. */
bool record_is_running(const struct record *record);
uint64_t record_counter(const struct record *record, size_t instance, enum counter counter);
uint64_t record_total(const struct record *record, enum role role, enum counter counter);
/* NULL if the daemon has not stated it. */
const char *record_fact(const struct record *record, size_t instance, enum fact fact);
/* What the run has chosen for one daemon, or "". */
const char *record_own_setting(const struct record *record, size_t instance, const char *key);
/* The tightest CPU quota of a host that has daemons, over the measured period; or NULL. */
json_t *record_quota(const struct record *record, size_t host);
/* When the first batch was offered, or 0. */
uint64_t record_start_ns(const struct record *record);
const char *record_stream_name(const struct record *record, const struct conf *conf, size_t stream);

/* Checks that what was sent, logged and received agrees. */
int record_check_totals(const struct record *record, const struct conf *conf, struct error *err);
