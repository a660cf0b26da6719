/*
 * A simulated cluster: servers that are each a host of their own, and a model of etcd. Server i
 * runs the broker "bi". Clients know every server, and ask first the one that they are started at.
 * The promises are checked after every step.
 */
#pragma once

#include "hop/requests.h"
#include "sim/etcd.h"

/* cluster.c */

/* No broker runs yet. One that is started with "cluster.etcd=" stands alone, and a client with that
 * knows only its own server. */
struct sim *sim_create_cluster(uint64_t seed, unsigned server_count, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* For sim_destroy(). */
void sim_destroy_cluster(struct sim *sim);
/* Starts a broker on each server that runs none, and waits until all can serve. */
void sim_start_brokers(struct sim *sim);
/* Makes the way to one server what cluster.brokers would, with that one listed first. */
void sim_add_seeds(const struct sim_server *first, struct destination *destination);

/* These go by the stream's true record, `promise.record`. They give NULL if there is none such. */
struct sim_server *sim_server_with(struct sim *sim, uint64_t identity);
struct sim_server *sim_replica(const struct sim_stream *stream, unsigned index);
struct sim_server *sim_primary(const struct sim_stream *stream);
bool sim_is_replica(const struct sim_stream *stream, const struct sim_server *server);
bool sim_is_in_sync(const struct sim_stream *stream, const struct sim_server *server);

/* Whether a restore has taken a record that must be written back, unlike a tombstone. */
bool sim_awaits_record(const struct sim_stream *stream);

/* Sets the flag on the broker's key. Returns false if etcd has no such key. */
bool sim_set_draining(struct sim_server *server, bool is_draining);
bool sim_is_draining(const struct sim_server *server);

/*
 * Says why a stream is not whole, or gives NULL. A whole one has all the replicas that the brokers
 * which run and are not draining can give it, in sync and alike, and no copy on any other of them.
 */
const char *sim_why_not_whole(struct sim_stream *stream);
/* Runs until every stream is whole. Copies that were damaged are then held to the promises again.
 */
void sim_run_until_whole(struct sim *sim);
/* Runs until so many of a stream's messages have been called durable. */
void sim_run_until_promised(struct sim_stream *stream, uint64_t position);

/* operator.c */

struct sim_answer {
    struct error error;
    struct stream_status status;
    unsigned gap_count;
    unsigned receiver_count;
    bool is_aborted;
};

/* Starts an operator's request. `name` is the broker to promote or the cursor to forget, or "". */
struct sim_node *sim_start_request(struct sim_server *server, enum request request,
                                   const struct sim_stream *stream, const char *name);
/* Waits for it. */
struct sim_answer sim_answer_to(struct sim_node *operator_node);
struct sim_answer sim_ask(struct sim_server *server, enum request request,
                          const struct sim_stream *stream, const char *name);
struct sim_answer sim_promote(struct sim_server *server, const struct sim_stream *stream);
/* For nodes.c. */
void sim_operator_start(struct sim_node *node, const struct destination *broker);
void sim_operator_stop(struct sim_node *node);
void sim_operator_destroy(struct sim_node *node);

/* cluster_promises.c */

/* A cluster's broker has told a client that all before a position is durable. */
void sim_promise(struct sim_log *teller, uint64_t position, bool has_ended, bool is_ack);
/* etcd now holds this record, which may be of version 0. */
void sim_note_record(struct sim_stream *stream, const struct stream_record *record,
                     bool is_restored);
void sim_check_cluster_promises(struct sim *sim);

/* times.c */

void sim_times_clear(struct sim_times *times);
/* For each batch that is read from a log. */
void sim_times_note_stored(struct sim_log *log, const struct batch *batch);
/* Compares a log, as it was last read, before a position that was called durable. */
void sim_times_check_log(struct sim_log *log, uint64_t end);
void sim_times_check_output(struct sim_node *receiver, const struct batch *batch);

/* trace.c */

void sim_trace(const struct sim_node *from, const struct sim_node *to, uint32_t stream_hash,
               const uint8_t *data, size_t bytes);
