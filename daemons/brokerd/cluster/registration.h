/*
 * The first core keeps this broker registered in etcd. It gives a new cluster its identity, has the
 * log folder carry that, and writes the broker's key again whenever etcd has lost it. It also
 * writes the patterns.
 */
#pragma once

#include "brokerd/cluster/directory.h"
#include "brokerd/common/context.h"

struct registration {
    struct broker_context *broker;
    struct authority_call call;
    char *value;
    struct job job; /* that saves the cluster's identity */
    uint64_t joined_id;
    struct error job_error;
    bool is_busy;
    bool is_refused;
    bool has_warned;
    struct timer rest;
};

void registration_init(struct registration *registration, struct broker_context *broker);
void registration_pump(struct registration *registration);
/* Stops the authority. */
void registration_stop(struct registration *registration);
/* It must not be busy. */
void registration_destroy(struct registration *registration);
