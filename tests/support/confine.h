/* Limits that a host may put on a process, each for before_next_exec. */
#pragma once

/* From now on, that system call gives that errno. */
void fail_call(unsigned number, unsigned code);
/* By seccomp: with an error, or with death. */
void forbid_io_uring(void);
void die_on_io_uring(void);
/* As systemd's RestrictSUIDSGID does. */
void forbid_set_id_modes(void);
/* With the usual 8 MiB of locked memory. Only root changes its user. */
void become_user(unsigned user);
/* It takes the tests' key for tls along, if there is one. */
void become_ordinary_user(void);
