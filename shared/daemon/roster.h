/*
 * A roster is how the log folders of one broker know each other, so that one which is missing is
 * never taken for a new one. It is kept in the names of files, which even a full disk has room for:
 *
 *     .self-IDENTITY     this folder's own
 *     .other-IDENTITY    one for each of the others. It holds that one's path, for messages only
 *
 * A folder that has only ever been used alone has none. Everything here blocks.
 */
#pragma once

#include "conf/conf.h"

struct roster_entry {
    char id[LOG_DIR_ID_DIGITS + 1];
    bool is_own;
};

struct roster {
    const char *folder;
    bool is_writable; /* the caller says so */
    struct roster_entry *entries;
    size_t count;
};

/* It needs destroying either way. */
int roster_read(struct roster *roster, const char *folder, struct error *err);
void roster_destroy(struct roster *roster);
/* The folder's own identity, or NULL. */
const char *roster_identity(const struct roster *roster);

/* These take the rosters of all folders that could be read. `lost` is broker.lost_log_dirs. */

/* Refuses a folder that is a copy of another, or that is here although it was given up. */
int rosters_check(const struct roster *rosters, size_t count, const char *lost, struct error *err);
/* Gives -ENOENT, and the remedy, if any knows of a folder that is not among them. */
int rosters_find_missing(const struct roster *rosters, size_t count, const char *lost,
                         struct error *err);
/* Durably has each know all the others, and none that is lost. No folder may be missing. */
int rosters_update(struct roster *rosters, size_t count, const char *lost, struct error *err);
