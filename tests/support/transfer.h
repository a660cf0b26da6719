/* A stream from a pipe to a file, which flows until the test ends it. A pipe cannot be read twice.
 */
#pragma once

#include "support/process.h"

struct transfer {
    const char *stream; /* its files are "STREAM.fifo", "STREAM.input" and "STREAM.output" */
    pid_t writer;
    struct process *sender;
    struct process *receiver;
};

/* The settings are both clients', and must lead them to a broker. */
struct transfer transfer_start(const char *stream, const char *settings);
/* Waits until bytes that the sender has not yet read are acknowledged and delivered. */
void transfer_await_progress(const struct transfer *transfer);
/* Closes the pipe. Both clients must succeed, and the output must be the input. */
void transfer_finish(const struct transfer *transfer);
/* A log folder must hold all that was written to the pipe. */
void transfer_expect_copy(const struct transfer *transfer, const char *log_dir);
