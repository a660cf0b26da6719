/* The requests for a run with replicas. Each gives its reply, or NULL and an error. */
#pragma once

#include "weir/agent/host.h"

json_t *cluster_start_etcd(struct agent_host *host, const json_t *request, struct error *err);
json_t *cluster_trust_etcd(struct agent_host *host, const json_t *request, struct error *err);
/* Takes the etcd and the prefix of a broker as the run's, if there is no key under it yet. */
json_t *cluster_claim(struct agent_host *host, const json_t *request, struct error *err);
json_t *cluster_count_brokers(struct agent_host *host, const json_t *request, struct error *err);

/* Gives a broker the credentials of the run's own etcd, if it has one. */
int cluster_configure(const struct agent_host *host, struct conf *conf, struct error *err);
/* Once this host's brokers have stopped: stops the run's etcd, or empties the claimed prefix. */
void cluster_clean_up(struct agent_host *host);
