/* The io_uring engine: one ring for each core, submitted once a turn. */
#pragma once

#include "reactor/disk.h"

struct uring;

/* Whether this process may make a ring that has the operations the log needs. */
int uring_probe(struct error *err);

int uring_create(struct uring **out, struct core *core, struct error *err);
void uring_destroy(struct uring *uring);
void uring_submit(struct uring *uring, struct disk_io *io);
/* The rings of one thread share the kernel's workers. This lets those grow to what all need. */
void uring_isolate(struct uring *uring);
