#include "support/process.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/key.h"
#include "daemon/allocate.h"
#include "host/devices.h"
#include "payload/generator.h"

#define PATIENCE_NS (180 * SECOND)
#define WORDS_MAX 128
#define TEST_KEY_DIGITS "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

void (*before_next_exec)(void);
const char *test_scheme = "tcp";

static struct process processes[4096];
static unsigned process_count;

void choose_transport(int argc, char *argv[])
{
    if (argc > 1)
        test_scheme = argv[1];
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
}

bool test_is_on_verbs(void)
{
    return strstr(test_scheme, "verbs") != NULL;
}

bool test_is_on_tls(void)
{
    return strcmp(test_scheme, "tls") == 0;
}

const char *test_trust(void)
{
    struct error err;
    if (test_is_on_verbs()) /* which cannot use loopback */
        return "pipeline.trust_network=true";
    if (!test_is_on_tls())
        return NULL;
    if (access(TLS_KEY_FILE, F_OK) < 0)
        check_ok(key_write(TLS_KEY_FILE, TEST_KEY_DIGITS, &err), &err);
    return "pipeline.key_file=" TLS_KEY_FILE;
}

const char *test_host(void)
{
    static struct address_list rdma;
    if (!test_is_on_verbs())
        return "127.0.0.1";
    if (rdma.count == 0)
        host_rdma_addresses(&rdma);
    assert_true(rdma.count > 0);
    return rdma.items[0].host;
}

static bool is_running(struct process *process)
{
    int status = 0;
    if (!process->has_exited &&
        wait4(process->pid, &status, WNOHANG, &process->usage) == process->pid) {
        process->has_exited = true;
        process->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return !process->has_exited;
}

int processes_leave(void **state)
{
    int status = 0;
    for (struct process *process = processes; process < processes + process_count; process++) {
        if (is_running(process)) {
            kill(process->pid, SIGKILL);
            waitpid(process->pid, NULL, 0);
        }
        /* A sanitizer's report or a failed assertion counts even where the exit status does not. */
        const char *errors = errors_of(process);
        if (strstr(errors, "Sanitizer") || strstr(errors, "runtime error") ||
            strstr(errors, "internal error")) {
            print_error("%s\n", errors);
            status = -1;
        }
        stats_view_close(&process->counters);
        free(process->text);
    }
    process_count = 0;
    return scratch_leave(state) < 0 ? -1 : status;
}

static void redirect(int fd, const char *path, int flags)
{
    int file = open(path, flags | O_CLOEXEC, 0644);
    if (file < 0 || dup2(file, fd) < 0)
        _exit(126);
}

static _Noreturn void become(const struct process *process, char *line, const char *trust)
{
    const char *argv[WORDS_MAX] = { strtok(line, " ") };
    size_t count = 1;
    char path[PATH_MAX];
    text_format(path, sizeof(path), "%s%s", argv[0][0] == '/' ? "" : WEIR_BIN_DIR "/", argv[0]);
    int program = open(path, O_PATH | O_CLOEXEC);
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    redirect(STDOUT_FILENO, process->out, O_WRONLY);
    redirect(STDERR_FILENO, process->err, O_WRONLY | O_APPEND);
    if (strchr(argv[0], '\0')[-1] == 'd') { /* a daemon */
        argv[count++] = "--counters";
        argv[count++] = process->counter_path;
        if (trust != NULL) {
            argv[count++] = "-s";
            argv[count++] = trust;
        }
    }
    for (char *word = NULL; (word = strtok(NULL, " ")) != NULL && count < WORDS_MAX - 4;) {
        if (word[0] == '<') {
            redirect(STDIN_FILENO, word + 1, O_RDONLY);
            continue;
        }
        if (word[0] != '-' && strchr(word, '=') != NULL)
            argv[count++] = "-s";
        argv[count++] = word;
        if (count == 2 && (strcmp(word, "stream") == 0 || strcmp(word, "cluster") == 0) &&
            trust != NULL) {
            argv[count++] = "-s";
            argv[count++] = trust;
        }
    }
    if (before_next_exec != NULL)
        before_next_exec();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* By descriptor, so that it still starts for a user who cannot reach the build folder. */
    fexecve(program, (char *const *)argv, environ);
    _exit(127);
}

struct process *spawn(const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    assert_true(process_count < COUNT_OF(processes));
    struct process *process = &processes[process_count++];
    *process = (struct process){ 0 };
    file_write_text(text_format(process->out, sizeof(process->out), "%u.out", process_count), "");
    file_write_text(text_format(process->err, sizeof(process->err), "%u.err", process_count), "");
    text_format(process->counter_path, sizeof(process->counter_path), "%u" STATS_SUFFIX,
                process_count);
    const char *trust = test_trust();
    process->pid = fork();
    if (process->pid == 0)
        become(process, line, trust);
    before_next_exec = NULL;
    assert_true(process->pid > 0);
    return process;
}

static const char *reread(struct process *process, const char *path)
{
    free(process->text);
    return process->text = file_read(path, NULL);
}

const char *errors_of(struct process *process)
{
    return reread(process, process->err);
}

const char *output_of(struct process *process)
{
    return reread(process, process->out);
}

static _Noreturn void give_up(struct process *process, const char *what)
{
    for (unsigned i = process_count - (unsigned)min_u64(process_count, 12); i < process_count; i++)
        fprintf(stderr, "--- process %u%s\n%s", i + 1,
                &processes[i] == process ? " (this one)" : "", errors_of(&processes[i]));
    fail_with("%s", what);
}

/* The condition gets one more look after the process has gone. */
#define AWAIT(process, condition)                                           \
    for (uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS, alive = true; \
         alive = is_running(process), !(condition); usleep(1000))           \
        if (!alive || clock_now_ns() > deadline_ns)                         \
    give_up(process, "never came true: " #condition)

int await_exit(struct process *process)
{
    AWAIT(process, process->has_exited);
    return process->exit_status;
}

void expect_exit(struct process *process, int status)
{
    char text[64];
    if (await_exit(process) != status)
        give_up(process, text_format(text, sizeof(text), "exit status %d, not %d",
                                     process->exit_status, status));
}

struct process *finished(struct process *process, int status)
{
    expect_exit(process, status);
    return process;
}

static bool is_ready(struct process *daemon)
{
    struct error err;
    if (daemon->counters.file == NULL)
        stats_view_open(&daemon->counters, daemon->counter_path, &err);
    return daemon->counters.file != NULL && atomic_load(&daemon->counters.file->is_ready);
}

void await_ready(struct process *daemon)
{
    AWAIT(daemon, is_ready(daemon));
}

uint64_t counter_of(struct process *daemon, enum counter counter)
{
    await_ready(daemon);
    return stats_total(daemon->counters.file, counter);
}

void await_counter(struct process *daemon, enum counter counter, uint64_t at_least)
{
    AWAIT(daemon, counter_of(daemon, counter) >= at_least);
}

void await_silence(struct process *daemon, uint64_t at_least_ns)
{
    await_ready(daemon);
    AWAIT(daemon, stats_silence_ns(daemon->counters.file) >= at_least_ns);
}

void await_message(struct process *process, const char *part)
{
    AWAIT(process, strstr(errors_of(process), part) != NULL);
}

void await_output(struct process *process, const char *part)
{
    AWAIT(process, strstr(output_of(process), part) != NULL);
}

struct process *start_broker(const char *settings)
{
    bool bracket = strchr(test_host(), ':') != NULL;
    struct process *broker =
        spawn("brokerd broker.address=%s://%s%s%s:0 broker.log_dir=log %s", test_scheme,
              bracket ? "[" : "", test_host(), bracket ? "]" : "", settings);
    await_ready(broker);
    return broker;
}

struct process *restart_broker(struct process *broker, const char *settings)
{
    char all[2048];
    await_exit(broker);
    return start_broker(text_format(all, sizeof(all), "%s %s", address_of(broker), settings));
}

void end_process(struct process *process, int signal)
{
    if (is_running(process))
        kill(process->pid, signal);
    await_exit(process);
}

void await_stall(struct process *daemon, enum stall cause)
{
    AWAIT(daemon, counter_of(daemon, COUNTER_stall) == cause);
}

const char *address_of(struct process *broker)
{
    static char setting[STATS_FACT_BYTES + 32];
    return text_format(setting, sizeof(setting), "broker.address=%s",
                       broker->counters.file->facts[FACT_address]);
}

void make_input(const char *path, size_t bytes)
{
    static char *sample;
    static size_t sample_bytes;
    if (sample == NULL)
        sample = file_read(WEIR_SAMPLE_FILE, &sample_bytes);
    assert_true(bytes <= sample_bytes);
    file_write(path, sample, bytes);
}

void make_generated(const char *path, uint64_t bytes)
{
    uint8_t *data = allocate(bytes, 1);
    generator_fill(data, 0, bytes);
    file_write(path, data, bytes);
    free(data);
}

int shell(const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    int status = 0;
    pid_t pid = fork();
    if (pid == 0) {
        execl("/bin/sh", "sh", "-c", line, NULL);
        _exit(127);
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

json_t *json_at(json_t *value, const char *path)
{
    value = json_find(value, path);
    if (value == NULL)
        fail_with("the JSON has no %s", path);
    return value;
}

uint64_t number_at(json_t *value, const char *path)
{
    assert_true(json_is_integer(json_at(value, path)));
    return (uint64_t)json_integer_value(json_at(value, path));
}

void await_matches(const char *pattern, size_t count)
{
    for (uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS; count_matches(pattern) != count;
         usleep(1000))
        if (clock_now_ns() > deadline_ns)
            give_up(NULL, pattern);
}

void file_plant(const char *path, const char *text)
{
    assert_int_equal(shell("mkdir -p \"$(dirname '%s')\"", path), 0);
    file_write_text(path, text);
}

size_t count_matches(const char *pattern)
{
    glob_t found = { 0 };
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}
