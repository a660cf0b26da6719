/* What a daemon says to systemd, with this test in its place. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "support/process.h"

static void ask_for_notices(void)
{
    char name[64];
    setenv("NOTIFY_SOCKET", text_format(name, sizeof(name), "@weir-test-%d", getppid()), true);
    setenv("WATCHDOG_USEC", "1000000", true);
}

static void await_notice(int fd, const char *wanted)
{
    for (char text[64] = ""; strcmp(text, wanted) != 0;) {
        memset(text, 0, sizeof(text));
        assert_true(recv(fd, text, sizeof(text) - 1, 0) > 0);
    }
}

static void it_says_that_it_is_ready_alive_and_stopping(void **state)
{
    const struct timeval patience = { .tv_sec = 180 };
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weir-test-%d", getpid());
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    assert_int_equal(bind(fd, (struct sockaddr *)&name,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length)),
                     0);
    before_next_exec = ask_for_notices;
    struct process *broker = spawn("brokerd broker.address=127.0.0.1:0");
    await_notice(fd, "READY=1");
    check_contains(errors_of(broker), "listening on");
    await_notice(fd, "WATCHDOG=1");
    await_notice(fd, "WATCHDOG=1");
    kill(broker->pid, SIGHUP);
    await_notice(fd, "RELOADING=1");
    await_notice(fd, "READY=1");
    kill(broker->pid, SIGTERM);
    await_notice(fd, "STOPPING=1");
    expect_exit(broker, 0);
    close(fd);
}

static void only_a_missing_address_is_worth_another_start(void **state)
{
    static const char broker[] = "brokerd broker.address=192.0.2.1:0 pipeline.trust_network=%s";
    run(2, broker, "true");
    before_next_exec = ask_for_notices;
    run(1, broker, "true");
    before_next_exec = ask_for_notices;
    run(2, broker, "false");
}

static void name_as_journal(int fd)
{
    struct stat status = { 0 };
    char text[64];
    fstat(fd, &status);
    text_format(text, sizeof(text), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", text, true);
}

static void write_to_journal(void)
{
    name_as_journal(STDERR_FILENO);
}

static void write_past_journal(void)
{
    name_as_journal(STDOUT_FILENO);
}

static void only_the_journal_gets_priorities(void **state)
{
    before_next_exec = write_to_journal;
    assert_string_equal(errors_of(run(0, "srcd --check -")), "<6>the configuration is good\n");
    before_next_exec = write_to_journal;
    assert_memory_equal(errors_of(run(2, "srcd sender.input=missing")), "<3>error: ", 10);
    before_next_exec = write_past_journal;
    check_contains(errors_of(run(2, "srcd sender.input=missing")), "Z srcd: error: ");
    before_next_exec = write_past_journal;
    assert_string_equal(errors_of(run(0, "srcd --check -")), "srcd: the configuration is good\n");
}

static void an_optional_file_may_be_missing_but_not_broken(void **state)
{
    static const char command[] = "srcd --check --must-set sender.input --optional-conf own.conf";
    check_contains(errors_of(run(2, command)), "sender.input is not set");
    assert_int_equal(symlink("target.conf", "own.conf"), 0);
    check_contains(errors_of(run(2, command)), "cannot open the configuration file own.conf");
    file_write_text("target.conf", "sender = { input = \"generate\"; };");
    run(0, command);
    check_contains(errors_of(run(2, "srcd --must-set input")), "did you mean sender.input");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(it_says_that_it_is_ready_alive_and_stopping),
        process_test(only_a_missing_address_is_worth_another_start),
        process_test(only_the_journal_gets_priorities),
        process_test(an_optional_file_may_be_missing_but_not_broken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
