/* Lists of hosts as people write them. Each adds hosts that have a name and no connection. */
#pragma once

#include "weir/hosts/hosts.h"

/* "a,b:7500,c" */
int hosts_from_list(struct hosts *hosts, const char *list, struct error *err);
/* Lines of "HOST [ROLE[=COUNT]]...", with # before a comment. */
int hosts_from_file(struct hosts *hosts, const char *path, struct error *err);
