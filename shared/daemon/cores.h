/* Runs a role on its cores until it is done or a signal has stopped it. */
#pragma once

#include "daemon/counter_file.h"
#include "daemon/sources.h"
#include "host/cpus.h"

/* Returns the exit status. */
int cores_run(const struct daemon_def *def, struct role_host host, const cpu_set_t *listed,
              const struct sources *sources, struct counter_file *counter_file);
