/*
 * These are all the folders of broker.log_dir. A broker starts without one that is missing or has
 * failed, and serves the streams of the others, unless other brokers can take its streams over.
 */
#pragma once

#include "brokerd/common/context.h"
#include "brokerd/store/catalog.h"

struct log_folders {
    enum io_engine engine;
    struct log_folder items[LOG_DIRS_MAX];
    unsigned count;
    bool has_catalog;
    struct catalog catalog;
    struct cluster_mark mark; /* that they had at the start */
};

/*
 * Does nothing for a broker that keeps no log. Without `is_real` it only checks, and then a folder
 * that the broker would start without is an error.
 */
int log_folders_open(struct log_folders *folders, const struct conf *conf, bool is_real,
                     struct error *err);
/* Durably marks them all as a cluster's. It blocks, and may run on any thread. */
int log_folders_join(const struct log_folders *folders, struct cluster_mark mark,
                     struct error *err);
/* Gives one core its disks and the catalog. */
int log_folders_attach(struct log_folders *folders, struct broker_setup *setup, struct error *err);
void log_folders_detach(const struct broker_setup *setup);
/* Says how the broker forwards and stores, in its diagnostics and its counter file. */
void log_folders_announce(const struct log_folders *folders, const struct role_host *host);
