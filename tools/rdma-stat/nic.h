/*
 * A NIC's own counters, which cover everything that the host sends through it:
 * { "bytes_in", "bytes_out", "packets_in", "packets_out", "errors", "counters": { by its names } }.
 * A figure that the driver does not keep is left out, and with none at all the result is NULL.
 */
#pragma once

#include "base/json.h"

#define SYSFS_CLASSES "/sys/class"

json_t *nic_read_port(const char *classes, const char *device, uint64_t port);
json_t *nic_read_interface(const char *classes, const char *interface);
