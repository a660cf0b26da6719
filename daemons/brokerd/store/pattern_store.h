/*
 * This keeps receivers' patterns in the log folders, and finds the stored streams that match one.
 * Every folder has every pattern, as an empty file ".patterns/RECEIVER+PATTERN". A broker without a
 * log keeps none, and one of a cluster keeps them in etcd, where it puts those that it finds here.
 */
#pragma once

#include "brokerd/common/context.h"
#include "brokerd/common/watchers.h"

static inline bool pattern_store_is_used(const struct broker_context *broker)
{
    return conf_persists(&broker->conf->broker);
}

/* Fills the table from every folder, before any stream is loaded. It blocks. */
int pattern_store_load(const struct broker_setup *setup, struct error *err);
/* Durably makes or removes a pattern's files, as the table has it. It blocks. */
int pattern_store_save(const struct broker_setup *setup, const struct pattern *pattern,
                       struct error *err);

/* Gives a watch the news of every stored stream that it matches. It blocks. */
int pattern_store_list(const struct broker_context *broker, struct watch *watch, struct error *err);
