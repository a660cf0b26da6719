/* A command that is a daemon's input or output: a child process at the other end of a pipe. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct command {
    char name[128]; /* such as "the command tar" */
    pid_t pid;      /* 0 if there is no command; it is not reaped before command_destroy() */
};

/* Whether there is such a program, for a daemon that will start it only later. */
int command_check(char *const words[], struct error *err);
/*
 * Runs the words, found on the PATH, with a pipe as `their_fd`: standard input or standard output.
 * Returns our end of that pipe, which does not block.
 */
int command_start(struct command *command, char *const words[], int their_fd, struct error *err);
/*
 * Blocks until it has exited, or the worker is interrupted. Any status but 0 is an error that names
 * it: -ECHILD. It may be called again, and from any one thread.
 */
int command_wait(const struct command *command, struct error *err);
/* Sends it SIGTERM, unless it has exited. */
void command_stop(const struct command *command);
/* Lets go of it. One that still runs is left to notice that its pipe has closed. */
void command_destroy(struct command *command);
