/*
 * Gives an entry what its item has beside its contents: owner, attributes, mode, ACLs and time.
 * What the target cannot keep is said once for each kind, and is no failure. All of this blocks.
 */
#pragma once

#include <stdatomic.h>

#include "payload/dataset/item.h"

enum unkept {
    UNKEPT_OWNERS,
    UNKEPT_ATTRIBUTES,
    UNKEPT_ACLS,
    UNKEPT_HARD_LINKS,
    UNKEPT_SETGID,
    UNKEPT_OTHERS_FOLDERS,
    UNKEPT_PRIVILEGES,
    UNKEPT_COUNT,
};

struct stamper {
    const char *folder; /* for messages */
    bool keeps_owners;
    atomic_uint said; /* a bit for each enum unkept */
};

/* Any thread may call these. Each returns 0 or -errno. */
int stamp_file(struct stamper *stamper, const struct item *item, int fd, bool may_have_acl);
int stamp_link(struct stamper *stamper, const struct item *item, int folder, const char *name);
int stamp_folder(struct stamper *stamper, const struct item *item, int fd);
void stamp_say_unkept(struct stamper *stamper, enum unkept kind, const struct item *item,
                      const char *why);

/* Lets its owner do all in a folder. Returns whether that went well. */
bool stamp_open_up(int folder);
