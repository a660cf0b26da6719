/* What a daemon tells systemd. Started any other way, these do nothing. */
#pragma once

#include <stdint.h>

/* Before any thread: gives diagnostics their priorities, if they go to the journal. */
void service_start(void);
/* The exit status for an error at the start. An address may be late, so systemd tries again. */
int service_start_status(int code);
void service_say_ready(void);
/* Until it says again that it is ready. */
void service_say_reloading(void);
void service_say_stopping(void);
/* Feeds the watchdog, if the time by which every core has run has moved on far enough. */
void service_say_alive(uint64_t all_ran_ns);
