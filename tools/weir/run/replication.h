/* Which brokers of a cluster held a run's streams, as their counters have it after the run. */
#pragma once

#include "weir/run/record.h"

/* The broker that served a stream: in a cluster, its last primary. */
size_t replication_broker_of(const struct record *record, const struct conf *conf, size_t stream);
/* How many streams a daemon carried. A broker has not carried those that it only followed. */
size_t replication_streams_of(const struct record *record, size_t instance);
/* The result's "cluster", which is null for brokers that stand alone. */
json_t *replication_to_json(const struct record *record, const struct conf *conf);
/* Checks that every replica that stayed in sync has logged what was sent. */
int replication_check_totals(const struct record *record, const struct conf *conf,
                             struct error *err);
