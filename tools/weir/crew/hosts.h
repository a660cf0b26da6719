/* Lists of hosts as people write them. Each adds members that have a name and no connection. */
#pragma once

#include "weir/crew/crew.h"

/* "a,b:7500,c" */
int hosts_from_list(struct crew *crew, const char *list, struct error *err);
/* Lines of "HOST [ROLE[=COUNT]]...", with # before a comment. */
int hosts_from_file(struct crew *crew, const char *path, struct error *err);
