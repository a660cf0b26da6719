/* Where a client's GPU sits in the host, which decides the rails and the cores that it takes. */
#pragma once

#include "gpu/gpu.h"
#include "hop/rail.h"
#include "host/vicinity.h"
#include "stats/stats.h"

struct gpu_site {
    const struct gpu *gpu; /* NULL for a client that has none */
    struct vicinity vicinity;
};

/*
 * For sender.gpu or receiver.gpu. Its CPUs are among the calling thread's. With `is_real` false it
 * only checks the key, and loads no driver.
 */
int gpu_site_read(struct gpu_site *site, const struct conf *conf, const char *key, bool is_real,
                  struct error *err);

/* Marks the rails that leave by a NIC which is farther from the GPU than another rail's. */
void gpu_site_mark_rails(const struct gpu_site *site, struct rail_plan *plan);
/* Where the client's thread belongs, or NULL if that is not known. */
const struct binding *gpu_site_binding(const struct gpu_site *site);
void gpu_site_state_facts(const struct gpu_site *site, struct stats *stats);
