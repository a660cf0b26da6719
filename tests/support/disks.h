/* File systems of the test's own, each an ext4 in the file "FOLDER.image" that is mounted at
 * FOLDER. */
#pragma once

#include "support/process.h"

/* Gives this process mounts of its own, which go when it does. It takes root and a loop device. */
bool disks_can_be_had(void);

void disk_make(const char *folder, unsigned mib);
void disk_mount(const char *folder);
/* From now on it fails, and whatever was not synced is lost. */
void disk_shut_down(const char *folder);
/* Mounts it anew, once its users have gone. */
void disk_restart(const char *folder);
/* Its writes hang until it is thawed. */
void disk_freeze(const char *folder);
void disk_thaw(const char *folder);
/* For a teardown. There need be no such disk. */
void disk_remove(const char *folder);
