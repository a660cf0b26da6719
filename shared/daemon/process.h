/* These calls change the whole process, which only a program that owns it may do. */
#pragma once

#include <stdbool.h>

/*
 * For a program that uses the transports, before it starts a thread. Raises the limit of locked
 * memory, and lets the transports set libfabric's variables and watch the RDMA devices.
 */
void process_prepare(void);

/* Every link takes descriptors, and the usual soft limit is only there for select(). */
void process_raise_file_limit(void);

/* libzmq allocates each message. Memory that went back to the kernel would fault in again. */
void process_keep_heap(void);
/* Has a SIGHUP wait, which would end the process while nothing watches for it; or lets it in. */
void process_hold_hangups(bool holds);
