/* Weir's threads leave signals, diagnostics and the environment to the process, and can be ended.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "payload/nowait.h"
#include "reactor/loop.h"
#include "reactor/mapping.h"
#include "reactor/thread.h"
#include "reactor/workers.h"
#include "support/test.h"
#include "transport/transport.h"

struct trial {
    struct job job;
    struct diag_sink sink;
    char heard[64];
    int fd;
    int codes[2];
};

static struct trial *trial_of(struct job *job)
{
    return OWNER_OF(job, struct trial, job);
}

static void on_done(struct job *job)
{
}

/* Runs the job on a worker, which is told to give up at once. */
static void run_job(struct trial *trial, void (*work)(struct job *job))
{
    struct core *core = NULL;
    struct workers *workers = NULL;
    struct error err;
    check_ok(loop_create(&core, &err), &err);
    check_ok(workers_create(&workers, core, 1, WORKERS_INTERRUPT, &err), &err);
    trial->job = (struct job){ .work = work, .done = on_done };
    workers_submit(workers, &trial->job);
    workers_destroy(workers);
    loop_destroy(core);
}

static void raise_signals(struct job *job)
{
    struct trial *trial = trial_of(job);
    struct region region;
    struct error err;
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        raise(number);
    const int usual[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPROF };
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        raise(usual[i]);
    trial->codes[0] = write(trial->fd, "x", 1) < 0 ? -errno : 0;
    trial->codes[1] = mapping_create(&region, MIB, SHARING_NEEDED, NO_NUMA_NODE, &err);
}

/* Each of these signals would end this process. */
static void no_signal_reaches_a_thread(void **state)
{
    struct rlimit before;
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    close(ends[0]);
    struct trial trial = { .fd = ends[1] };
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ KIB, before.rlim_max });
    run_job(&trial, raise_signals);
    setrlimit(RLIMIT_FSIZE, &before);
    close(ends[1]);
    assert_int_equal(trial.codes[0], -EPIPE);
    assert_int_equal(trial.codes[1], -EFBIG);
}

static void hear(struct diag_sink *sink, enum diag_level level, const char *line)
{
    struct trial *trial = OWNER_OF(sink, struct trial, sink);
    text_append(trial->heard, sizeof(trial->heard), "%s;", line);
}

static void say(struct job *job)
{
    diag_info("from %d", trial_of(job)->fd);
}

static void *own(void *argument)
{
    struct trial *trial = argument;
    diag_set_sink(&trial->sink);
    run_job(trial, say);
    return NULL;
}

static void each_owner_hears_only_its_own_threads(void **state)
{
    struct trial trials[] = { { .sink = { hear }, .fd = 1 }, { .sink = { hear }, .fd = 2 } };
    struct thread threads[COUNT_OF(trials)];
    struct error err;
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        check_ok(thread_start(&threads[i], own, &trials[i], &err), &err);
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        pthread_join(threads[i].id, NULL);
    diag_info("from a thread with no sink");
    assert_string_equal(trials[0].heard, "from 1;");
    assert_string_equal(trials[1].heard, "from 2;");
}

static void wait_for_ever(struct job *job)
{
    trial_of(job)->codes[0] = workers_poll(NULL, 0, FOREVER) < 0 ? -errno : 0;
}

static void a_job_that_waits_is_woken_to_give_up(void **state)
{
    struct trial trial = { 0 };
    run_job(&trial, wait_for_ever);
    assert_int_equal(trial.codes[0], -ECANCELED);
}

/* Writes more than fits, in parts that end anywhere, and reads it all back. */
static void overfill(const struct nowait *nowait, const int ends[2])
{
    static uint8_t sent[2 * MIB];
    static uint8_t got[sizeof(sent)];
    size_t written = 0;
    unsigned waits = 0;
    for (size_t i = 0; i < sizeof(sent); i++)
        sent[i] = (uint8_t)(i % 251);
    for (size_t taken = 0; taken < sizeof(sent);) {
        size_t first = min_u64(1000, sizeof(sent) - written);
        const struct iovec parts[] = { { sent + written, first },
                                       { sent + written + first, sizeof(sent) - written - first } };
        ssize_t bytes = first > 0 ? nowait_write(nowait, ends[1], parts, 2) : -1;
        assert_true(bytes > 0 || first == 0 || errno == EAGAIN);
        waits += bytes < 0 && first > 0;
        if (bytes > 0)
            written += (size_t)bytes;
        else
            taken += (size_t)read(ends[0], got + taken, min_u64(10000, written - taken));
    }
    assert_true(waits > 0);
    assert_memory_equal(sent, got, sizeof(sent));
    assert_int_equal(fcntl(ends[1], F_GETFL) & O_NONBLOCK, 0);
}

static void a_full_output_holds_no_thread_and_stays_blocking_for_others(void **state)
{
    struct nowait nowait;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    overfill(&(struct nowait){ .method = NOWAIT_MEASURED }, ends);
    nowait_init(&nowait, ends[1], S_IFIFO);
    overfill(&nowait, ends);
    nowait_destroy(&nowait);
    close(ends[0]);
    close(ends[1]);

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    nowait_init(&nowait, ends[1], S_IFSOCK);
    overfill(&nowait, ends);
    close(ends[0]);
    close(ends[1]);
}

static void ofi_asks_for_its_variables_and_sets_none(void **state)
{
    const struct transport *transport = NULL;
    struct error err;
    unsetenv("IPATH_NO_BACKTRACE");
    assert_int_equal(transport_find("ofi+tcp", &transport, &err), -EPROTONOSUPPORT);
    check_contains(err.text, " IPATH_NO_BACKTRACE=1");
    assert_null(getenv("IPATH_NO_BACKTRACE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_signal_reaches_a_thread),
        cmocka_unit_test(each_owner_hears_only_its_own_threads),
        cmocka_unit_test(a_job_that_waits_is_woken_to_give_up),
        cmocka_unit_test(a_full_output_holds_no_thread_and_stays_blocking_for_others),
        cmocka_unit_test(ofi_asks_for_its_variables_and_sets_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
