/* Limits that a host may put on a process, each for before_next_exec. */
#pragma once

/* By seccomp: with an error, or with death. */
void forbid_io_uring(void);
void punish_io_uring(void);
/* With the usual 8 MiB of locked memory. */
void become_ordinary_user(void);
