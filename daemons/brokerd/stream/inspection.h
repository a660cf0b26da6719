/* Tells an operator what this broker knows of its cluster. Asking starts no primary or failover. */
#pragma once

#include "brokerd/replica/replication.h"
#include "brokerd/stream/request.h"

/* The step of a REQUEST_STANDING. */
int inspection_step(struct operator_request *request, struct error *err);
/* Adds a FRAME_REPLICA for each replica, if the stream is a cluster's. It must be loaded. */
void inspection_answer_replicas(const struct replication *replication,
                                struct operator_request *request);
/* The same from the record alone, without their ends. */
void inspection_answer_record(const struct stream_view *view, struct operator_request *request);
