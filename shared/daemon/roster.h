/*
 * A roster is how the log folders of one broker know each other, so that one which is missing is
 * never taken for a new one. It is kept in the names of files, which even a full disk has room for:
 *
 *     .self-IDENTITY     this folder's own
 *     .other-IDENTITY    one for each of the others. It holds that one's path, for messages only
 *     .cluster-ID-BROKER the cluster that it has joined, and its broker's identity there
 *
 * A folder that has only ever been used alone has none. Everything here blocks.
 */
#pragma once

#include "conf/conf.h"

struct roster_entry {
    char id[LOG_DIR_ID_DIGITS + 1];
    bool is_own;
};

/* Both are 0 for a folder that has joined no cluster. */
struct cluster_mark {
    uint64_t cluster_id;
    uint64_t identity;
};

struct roster {
    const char *folder;
    bool is_writable; /* the caller says so */
    struct roster_entry *entries;
    size_t count;
    struct cluster_mark mark;
};

/* It needs destroying either way. */
int roster_read(struct roster *roster, const char *folder, struct error *err);
void roster_destroy(struct roster *roster);
/* The folder's own identity, or NULL. */
const char *roster_identity(const struct roster *roster);
/* Durably gives a folder this mark. It must have no other. */
int roster_mark(const struct roster *roster, struct cluster_mark mark, struct error *err);

/* These take the rosters of all folders that could be read. `lost` is broker.lost_log_dirs. */

/*
 * Refuses a folder that is a copy of another, that is here although it was given up, or whose mark
 * differs from another's.
 */
int rosters_check(const struct roster *rosters, size_t count, const char *lost, struct error *err);
/* Gives -ENOENT, and the remedy, if any knows of a folder that is not among them. */
int rosters_find_missing(const struct roster *rosters, size_t count, const char *lost,
                         struct error *err);
/* Durably has each know all the others, and none that is lost. No folder may be missing. */
int rosters_update(struct roster *rosters, size_t count, const char *lost, struct error *err);
