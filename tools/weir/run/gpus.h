/* Which GPU each sender and receiver of a run gets, and what each GPU has moved. */
#pragma once

#include "weir/run/internal.h"

/* Deals the lists in sender.gpu and receiver.gpu out to each host's daemons, in turn. */
void gpus_assign(struct run *run);

/* [{ "host", "role", "gpu", "pci_address", "bytes", "rails": [{ "address", "bytes" }] }] */
json_t *gpus_to_json(const struct record *record);
json_t *gpus_of_host(const json_t *gpus, const char *host);
