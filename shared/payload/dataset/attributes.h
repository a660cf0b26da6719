/*
 * The extended attributes that travel with a file or folder: those of the user, and POSIX ACLs. Any
 * other kind could grant a privilege, so neither end takes it.
 */
#pragma once

#include "payload/dataset/item.h"

struct archive_entry;

/*
 * Adds those of a file, or of a folder that is open with O_PATH, to an entry. Returns whether it
 * has an access ACL, or -errno. This blocks.
 */
int attributes_read(int fd, bool is_folder, struct archive_entry *entry);
/* Copies an entry's to its item. Returns false when memory has run out. */
bool attributes_take(struct item *item, struct archive_entry *entry);
