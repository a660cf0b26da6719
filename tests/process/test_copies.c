/* A copy is never more open to group or others than its source. */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "support/confine.h"
#include "support/process.h"

#define STRANGER 4242

static struct process *broker;
static unsigned stream;

static void send_input(const char *words)
{
    run(0, "srcd %s pipeline.stream=s%u %s", address_of(broker), ++stream, words);
}

static struct process *start_receiver(const char *words)
{
    static unsigned count;
    return spawn("sinkd %s pipeline.stream=s%u receiver.name=r%u %s", address_of(broker), stream,
                 count++, words);
}

static void receive(const char *words)
{
    expect_exit(start_receiver(words), 0);
}

static mode_t mode_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_mode & ALLPERMS;
}

static int enter(void **state)
{
    int status = scratch_enter(state);
    umask(022);
    broker = start_broker("");
    return status < 0 ? status
                      : shell("mkdir -p in/sub && echo one >in/a && echo two >in/sub/b && "
                              "seq 3 >input");
}

/* The owner and a stranger may do all, the group what is given, and others nothing. */
static void set_acl(const char *path, const char *kind, uint16_t group)
{
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = { { POSIX_ACL_XATTR_VERSION },
              { { ACL_USER_OBJ, 7, 0 },
                { ACL_USER, 7, STRANGER },
                { ACL_GROUP_OBJ, group, 0 },
                { ACL_MASK, 7, 0 },
                { ACL_OTHER, 0, 0 } } };
    int status = setxattr(path, kind, &acl, sizeof(acl), 0);
    if (status < 0 && errno == ENOTSUP)
        skip();
    assert_int_equal(status, 0);
}

/* Each change of a mode seems to succeed, so what is left is the mode that a file was made with. */
static void ignore_chmod(void)
{
    fail_call(SYS_fchmod, 0);
}

static void a_file_is_made_no_more_open_than_its_source(void **state)
{
    static const mode_t modes[][2] = { { 0600, 0600 }, { 0440, 0640 }, { 0777, 0644 } };
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        assert_int_equal(shell("rm -f copy* && chmod %o input", modes[i][0]), 0);
        send_input("input sender.framing=lines");
        before_next_exec = ignore_chmod;
        receive("copy");
        before_next_exec = ignore_chmod;
        receive("copy receiver.rotate=1");
        assert_int_equal(mode_of("copy"), modes[i][1]);
        assert_int_equal(mode_of("copy.00000000000000000000"), modes[i][1]);
        assert_int_equal(mode_of("copy.00000000000000000002"), modes[i][1]);
    }
}

static void a_file_that_exists_is_narrowed(void **state)
{
    assert_int_equal(shell("chmod 600 input && echo old >copy"), 0);
    send_input("input");
    receive("copy receiver.overwrite=true");
    assert_int_equal(mode_of("copy"), 0600);
    assert_int_equal(mode_of(finished(start_receiver("receiver.output=-"), 0)->out), 0600);
}

static void a_more_private_input_narrows_the_copy(void **state)
{
    send_input("input sender.on_eof=keep_open");
    struct process *receiver = start_receiver("copy");
    await_counter(receiver, COUNTER_bytes_delivered, 6);
    assert_int_equal(mode_of("copy"), 0644);
    assert_int_equal(chmod("in/a", 0600), 0);
    run(0, "srcd %s pipeline.stream=s%u in/a", address_of(broker), stream);
    expect_exit(receiver, 0);
    assert_int_equal(mode_of("copy"), 0600);
}

static void what_has_no_mode_follows_the_umask(void **state)
{
    send_input("pipeline.total_data_bytes=10");
    umask(002);
    receive("copy");
    assert_int_equal(mode_of("copy"), 0664);
}

static void a_new_top_folder_is_made_as_its_source(void **state)
{
    assert_int_equal(shell("chmod 700 in && chmod 710 in/sub && echo sub/b >list"), 0);
    send_input("in");
    receive("out/");
    assert_int_equal(mode_of("out"), 0700);
    assert_int_equal(mode_of("out/a"), 0644);
    assert_int_equal(mode_of("out/sub"), 0710);
    before_next_exec = ignore_chmod;
    receive("made/");
    assert_int_equal(mode_of("made") | mode_of("made/sub") | mode_of("made/a"), 0700);
    send_input("in sender.manifest=list");
    receive("listed/");
    assert_int_equal(mode_of("listed"), 0700);
}

static void a_folder_that_exists_keeps_its_mode_and_narrows_its_entries(void **state)
{
    static const struct {
        mode_t source, output, file, folder;
    } cases[] = {
        { 0700, 0755, 0600, 0700 },
        { 0750, 0755, 0640, 0750 },
        { 0700, 0700, 0644, 0755 },
        { 0755, 0777, 0644, 0755 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(
            shell("rm -rf out && mkdir -m %o out && chmod %o in", cases[i].output, cases[i].source),
            0);
        send_input("in");
        receive("out");
        assert_int_equal(mode_of("out"), cases[i].output);
        assert_int_equal(mode_of("out/a"), cases[i].file);
        assert_int_equal(mode_of("out/sub"), cases[i].folder);
    }
}

static void an_archive_hides_what_its_files_hid(void **state)
{
    assert_int_equal(chmod("in/a", 0600), 0);
    send_input("in");
    receive("in.tar");
    assert_int_equal(mode_of("in.tar"), 0600);
    send_input("in.tar");
    receive("out/");
    assert_int_equal(mode_of("out"), 0700);
}

static void refuse_acls(void)
{
    fail_call(SYS_fsetxattr, ENOTSUP);
}

static void a_dropped_acl_does_not_widen_the_group(void **state)
{
    static const char *const paths[] = { "input", "in", "in/a", "in/sub" };
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        set_acl(paths[i], ACCESS_ACL, 0);
    assert_int_equal(mode_of("input"), 0770);
    send_input("input");
    receive("copy");
    assert_int_equal(mode_of("copy"), 0600);
    send_input("in");
    receive("out/");
    assert_int_equal(mode_of("out"), 0700);
    before_next_exec = refuse_acls;
    receive("bare/");
    assert_int_equal(mode_of("bare") | mode_of("bare/a") | mode_of("bare/sub"), 0700);
    assert_int_equal(mkdir("open", 0755), 0);
    receive("open/");
    assert_int_equal(mode_of("open/a") | mode_of("open/sub"), 0700);
}

static bool stranger_may_read(const char *path)
{
    return getxattr(path, ACCESS_ACL, NULL, 0) > 0 && (mode_of(path) & S_IRGRP) != 0;
}

static void a_default_acl_at_the_output_lets_no_stranger_in(void **state)
{
    assert_int_equal(shell("mkdir shared && chmod 640 input in/a && chmod 750 in/sub"), 0);
    set_acl("shared", "system.posix_acl_default", 5);
    send_input("input");
    before_next_exec = ignore_chmod;
    receive("shared/copy");
    assert_false(stranger_may_read("shared/copy"));
    send_input("in");
    receive("shared/out/");
    assert_false(stranger_may_read("shared/out/a"));
    assert_false(stranger_may_read("shared/out/sub"));
    assert_int_equal(mode_of("shared/out/a"), 0640);
}

#define copy_test(name) cmocka_unit_test_setup_teardown(name, enter, processes_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        copy_test(a_file_is_made_no_more_open_than_its_source),
        copy_test(a_file_that_exists_is_narrowed),
        copy_test(a_more_private_input_narrows_the_copy),
        copy_test(what_has_no_mode_follows_the_umask),
        copy_test(a_new_top_folder_is_made_as_its_source),
        copy_test(a_folder_that_exists_keeps_its_mode_and_narrows_its_entries),
        copy_test(an_archive_hides_what_its_files_hid),
        copy_test(a_dropped_acl_does_not_widen_the_group),
        copy_test(a_default_acl_at_the_output_lets_no_stranger_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
