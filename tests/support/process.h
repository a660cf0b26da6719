/* Weir's real programs, as children of a test. Every wait is for a condition, with a limit. */
#pragma once

#include <sys/resource.h>

#include "base/json.h"
#include "stats/view.h"
#include "support/scratch.h"

struct process {
    pid_t pid;
    bool has_exited;
    int exit_status; /* 128 and up for a signal */
    struct rusage usage;
    char out[32]; /* the files that take its standard output and error */
    char err[32];
    char counter_path[48];
    struct stats_view counters;
    char *text;
};

/* Runs in the next child, just before its program starts. */
extern void (*before_next_exec)(void);

/* The transport named on the test program's command line, and an address of this host on it. */
extern const char *test_scheme;
void choose_transport(int argc, char *argv[]);
bool test_is_on_verbs(void);
bool test_is_on_tls(void);
#define TLS_KEY_FILE "tls.key"
/* The setting without which no peer is admitted on that transport, or NULL. Daemons get it. */
const char *test_trust(void);
const char *test_host(void);

/* A cmocka teardown that also ends any child that is left. */
int processes_leave(void **state);
#define process_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, processes_leave)

/* Words are split at spaces. A KEY=VALUE gets -s in front, and "<FILE" is standard input. */
struct process *spawn(const char *format, ...) PRINTF_LIKE(1, 2);
int await_exit(struct process *process);
void expect_exit(struct process *process, int status);
/* Runs a command to its end. */
#define run(status, ...) finished(spawn(__VA_ARGS__), status)
struct process *finished(struct process *process, int status);

/* Signals it, and waits for its exit. */
void end_process(struct process *process, int signal);

void await_stall(struct process *daemon, enum stall cause);
void await_ready(struct process *daemon);
void await_counter(struct process *daemon, enum counter counter, uint64_t at_least);
void await_silence(struct process *daemon, uint64_t at_least_ns);
void await_message(struct process *process, const char *part);
void await_output(struct process *process, const char *part);
uint64_t counter_of(struct process *daemon, enum counter counter);

/* Each is valid until the next call for that process. */
const char *errors_of(struct process *process);
const char *output_of(struct process *process);

/* Starts a broker on a free port, with its log in "log". */
struct process *start_broker(const char *settings);
/* Starts another on the same address, once this one has exited. */
struct process *restart_broker(struct process *broker, const char *settings);
/* The setting that leads a sender or receiver to it. */
const char *address_of(struct process *broker);

/* Writes the first bytes of a tar of this system's headers. */
void make_input(const char *path, size_t bytes);

void make_generated(const char *path, uint64_t bytes);

/* Writes a file, and makes its folders. */
void file_plant(const char *path, const char *text);

size_t count_matches(const char *pattern);
void await_matches(const char *pattern, size_t count);

/* For glue, such as mounting. Returns 0 if the command succeeded. */
int shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* Follows a path such as "broker.syncs". */
json_t *json_at(json_t *value, const char *path);
uint64_t number_at(json_t *value, const char *path);
