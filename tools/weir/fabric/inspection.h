/* Inspects the fabric between some hosts, and returns the result. */
#pragma once

#include "conf/conf.h"
#include "weir/hosts/hosts.h"

#define FABRIC_HOSTS_MAX 256

/* There is always a result, with an "error" or with figures. Returns the exit status. */
int inspect_fabric(struct hosts *hosts, const struct conf *conf, uint64_t large_bytes,
                   uint64_t duration_ns, json_t **result);
