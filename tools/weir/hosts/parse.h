/*
 * Lists of hosts, as people and schedulers write them. Each adds hosts that have a name and no
 * connection. A host has one agent, so its repeats and its count of slots are read and dropped.
 */
#pragma once

#include "weir/hosts/hosts.h"

/* "a,b:7500,node[01-03]:4" */
int hosts_from_list(struct hosts *hosts, const char *list, struct error *err);
/* Lines of "HOST[,HOST]... [slots=COUNT] [ROLE[=COUNT]]...", with # before a comment. */
int hosts_from_file(struct hosts *hosts, const char *path, struct error *err);
