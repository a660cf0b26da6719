/* A tree arrives as rsync would leave it, in a shared folder too, and an archive gains nothing. */
#include <archive.h>
#include <archive_entry.h>
#include <grp.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "support/cluster.h"
#include "support/confine.h"
#include "support/disks.h"

#define SMALL " sender_to_broker.message_size=1000 sender_to_broker.messages_per_batch=7 "
#define SLOW " sender.rate=1KB/s sender.burst=60KB "
#define RSYNC "rsync --modify-window=-1 -rlptHSAX"
#define MEMBER 4242
#define PROJECT 4300

static struct process *broker;
static unsigned stream;

static int enter(void **state)
{
    int status = scratch_enter(state);
    umask(022);
    stream = 0;
    broker = start_broker("pipeline.trust_network=true"); /* for other users */
    return status;
}

#define sh(...) assert_int_equal(shell(__VA_ARGS__), 0)

static void need_root(void)
{
    if (geteuid() != 0)
        skip();
}

static struct process *start_sender(const char *words)
{
    return spawn("srcd %s pipeline.stream=s%u" SMALL "%s", address_of(broker), stream, words);
}

static struct process *start_receiver(const char *words)
{
    return spawn("sinkd %s pipeline.stream=s%u" SMALL "%s", address_of(broker), stream, words);
}

static const char *send_tree(int status, const char *words)
{
    return errors_of(finished(start_sender(words), status));
}

static const char *receive(int status, const char *words)
{
    return errors_of(finished(start_receiver(words), status));
}

static unsigned count_in(const char *text, const char *part)
{
    unsigned count = 0;
    for (; (text = strstr(text, part)) != NULL; text++)
        count++;
    return count;
}

static void make_tree(void)
{
    sh("mkdir -p in/a/b in/closed in/z && cd in && seq 50000 >a/text && echo 1 >closed/one && "
       "truncate -s 3M a/void a/sparse 'z/\xff holes' && head -c 50000 /dev/zero >zeros && "
       "for at in 0 9 10 300 511; do head -c 9000 a/text | "
       "dd of=a/sparse bs=4k seek=$at conv=notrunc status=none; done && echo end >>'z/\xff holes' "
       "&& "
       "for i in 1 2 3 4 5 6; do ln a/text z/$i && ln closed/one a/b/$i; done && ln a/sparse s && "
       "ln -s a/text link && ln link z/link && : >empty && ln empty ../elsewhere && "
       "echo x >'x GNU.sparse.major=1\n\xc3\xa9' && setfattr -n user.empty empty && "
       "setfattr -n 'user.a b=%%\xc3\xa9' -v 0x000aff a/text closed closed/one a/sparse && "
       "setfacl -m u:4242:rw,g:4300:-,g::r a/text a/sparse && setfacl -m u:7:rx,o::- a/b && "
       "setfacl -d -m g:4300:rwx a && chmod 444 closed/one && chmod 555 closed && chmod 3775 z && "
       "touch -h -d '2001-02-03 04:05:06.789' link a/text a");
}

/* Each name, with all that is known of it, and the first name of the same file. */
static void describe(const char *tree, const char *description)
{
    sh("cd %s && { find . -mindepth 1 -printf '%%p %%y %%m %%U:%%G %%T@ %%l\\0' | sort -z; "
       "find . ! -type d -printf '%%p\\t%%i\\0' | sort -z | tr '\\n\\0' '?\\n' | "
       "awk -F'\\t' '!first[$2] { first[$2] = $1 } { print $1, first[$2] }'; "
       "find . -mindepth 1 -print0 | sort -z | xargs -0 getfattr -h -d -m - -e hex; } | tr '\\0' "
       "'\\n' >../%s",
       tree, description);
}

static void assert_like_rsyncs(const char *tree)
{
    describe("copy", "expected");
    describe(tree, "found");
    sh("diff -a expected found && diff -r --no-dereference copy %s", tree);
    sh("test $(du -sk %s | cut -f1) -le $(($(du -sk copy | cut -f1) + 16))", tree);
}

static int leave(void **state)
{
    umount2("out/a", MNT_DETACH);
    shell("chmod -R u+rwX .");
    return processes_leave(state);
}

static void a_tree_arrives_as_rsync_leaves_it(void **state)
{
    make_tree();
    sh("truncate -s 70M in/split && echo middle | dd of=in/split bs=1M seek=40 conv=notrunc "
       "status=none && setfattr -n user.s -v 1 in/split && " RSYNC " in/ copy");
    send_tree(0, "in");
    assert_int_equal(count_in(receive(0, "out/"), "warning"), 0);
    assert_like_rsyncs("out");
    receive(0, "out/ receiver.from=start");
    assert_like_rsyncs("out");
    run(0, "weir run --json result --senders 3 sender.input=in receiver.output=three");
    assert_like_rsyncs("three");
    json_t *result = load_json("result");
    JSON_EACH(one, json_at(result, "streams"))
        assert_in_range(number_at(one, "bytes"), 1, MIB);
    json_decref(result);
}

/* Kills both ends once the stream has got a little further. */
static void send_some(const char *words, enum counter reached)
{
    char slow[256];
    struct process *sender = start_sender(text_format(slow, sizeof(slow), "%s" SLOW, words));
    struct process *receiver = start_receiver("out/");
    await_counter(sender, COUNTER_bytes_acknowledged, 45000);
    await_counter(receiver, reached, 40000);
    end_process(receiver, SIGKILL);
    end_process(sender, SIGKILL);
}

static void it_does_so_after_kills(void **state)
{
    make_tree();
    sh(RSYNC " in/ copy");
    for (unsigned round = 0; round < 4; round++)
        send_some("in", round % 2 == 0 ? COUNTER_bytes_delivered : COUNTER_bytes_received);
    const char *said = send_tree(0, "in");
    check_contains(said, "going on from");
    assert_int_equal(count_in(said, "anew"), 0);
    receive(0, "out/");
    assert_like_rsyncs("out");
}

static void a_file_with_more_holes_than_a_header_lists_arrives(void **state)
{
    sh("mkdir in");
    FILE *file = fopen("in/sieve", "we");
    for (off_t i = 0; i < 16500; i++)
        assert_int_equal(pwrite(fileno(file), "x", 1, (2 * i + 9 * (i / 9)) * 4096), 1);
    fclose(file);
    run(0, "weir run sender.input=in receiver.output=out");
    sh("cmp in/sieve out/sieve && test $(du -sm out | cut -f1) -le 70");
}

static void root_keeps_owners_when_asked(void **state)
{
    need_root();
    make_tree();
    sh("chown -h 4242:4300 in/a in/a/text in/link in/z && " RSYNC "og in/ copy");
    send_tree(0, "in");
    receive(0, "out/ receiver.owners=true");
    assert_like_rsyncs("out");
    receive(0, "own/ receiver.from=start");
    sh("! find own ! -user 0 | grep .");
    before_next_exec = become_ordinary_user;
    check_contains(receive(2, "other/ receiver.owners=true"), "only root");
}

static void refuse_attributes_and_links(void)
{
    fail_call(SYS_fsetxattr, ENOTSUP);
    fail_call(SYS_linkat, EPERM);
}

static void what_the_target_cannot_keep_is_said_once(void **state)
{
    make_tree();
    send_tree(0, "in");
    before_next_exec = refuse_attributes_and_links;
    const char *said = receive(0, "out/");
    assert_int_equal(count_in(said, "does not keep user attributes"), 1);
    assert_int_equal(count_in(said, "does not keep ACLs"), 1);
    assert_int_equal(count_in(said, "does not keep hard links"), 1);
    /* The ACL kept a group out, which the mode alone can only do to all others. */
    sh("diff -r --no-dereference in out && test $(stat -c %%a out/a/text) = 640 && "
       "test $(stat -c %%a%%h out/z/1) = 6401");
}

static void become_member(void)
{
    const gid_t project = PROJECT;
    if (setgroups(1, &project) < 0 || setgid(MEMBER) < 0 || setuid(MEMBER) < 0)
        _exit(126);
}

static void become_member_in_unit(void)
{
    become_member();
    umask(077);
    forbid_set_id_modes();
}

static void become_member_in_unit_without_acls(void)
{
    become_member_in_unit();
    fail_call(SYS_fsetxattr, ENOTSUP);
}

static void groups_are_inherited_in_a_project_folder(void **state)
{
    static const struct {
        void (*become)(void);
        const char *setgid; /* of the new folders */
    } cases[] = { { become_member, "2" },
                  { become_member_in_unit, "2" },
                  { become_ordinary_user, "2" },
                  { become_member_in_unit_without_acls, "" } };
    need_root();
    sh("mkdir -p in/new/deep in/theirs in/plain && chmod 777 . && cd in && "
       "touch top new/deep/f theirs/f plain/f && ln -s f theirs/l");
    send_tree(0, "in");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        sh("rm -rf out && mkdir -p out/theirs out/plain && chown 7:4300 out && "
           "chown 7:4400 out/theirs && chmod 2777 out out/theirs && chmod 777 out/plain");
        before_next_exec = cases[i].become;
        const char *said = receive(0, "out/ receiver.from=start");
        assert_int_equal(count_in(said, "folders that others own"), 1);
        assert_int_equal(count_in(said, "setgid"), cases[i].setgid[0] == '\0');
        sh("diff -r in out && cd out && ! find top new ! -group 4300 | grep . && "
           "! find theirs ! -group 4400 | grep . && test $(stat -c %%a new/deep) = %s755 && "
           "test $(stat -c %%g plain/f) = $(stat -c %%u plain/f)",
           cases[i].setgid);
    }
}

static void the_output_may_span_file_systems(void **state)
{
    if (!disks_can_be_had())
        skip();
    sh("mkdir -p in/a/b out/a && cd in && seq 9999 >a/b/f && ln a/b/f a/g && ln a/g z && "
       "ln -s g a/l && truncate -s 70M a/split && echo x >>a/split && setfacl -m u:7:r a/g "
       "a/split");
    assert_int_equal(mount("none", "out/a", "tmpfs", 0, "size=1M"), 0);
    sh(RSYNC " in/ copy && rm copy/z && cp -a copy/a/g copy/z");
    const char *said =
        errors_of(run(0, "weir run --senders 2 sender.input=in receiver.output=out"));
    assert_int_equal(count_in(said, "does not keep hard links"), 1);
    assert_like_rsyncs("out");
}

static void what_cannot_be_read_is_listed_and_comes_with_the_next_attempt(void **state)
{
    sh("mkdir -p in/shut in/z && cd in && echo 1 >a && echo 2 >b && echo 3 >shut/c && seq 999 >z/d "
       "&& ln b z/b && chmod 0 b shut");
    for (unsigned attempt = 0; attempt < 2; attempt++) {
        before_next_exec = become_ordinary_user;
        const char *said[] = { send_tree(1, "in"), receive(3, "out/ receiver.from=start") };
        for (size_t i = 0; i < COUNT_OF(said); i++) {
            assert_int_equal(count_in(said[i], "left out: cannot read"), 3);
            check_contains(said[i], "in/shut: Permission denied");
            check_contains(said[i], "all was sent but 3 entries");
        }
        sh("cmp in/z/d out/z/d && test ! -e out/b");
    }
    receive(3, "kept.tar receiver.name=archivist");

    sh("chmod -R u+rwX,a+rX in && echo newer >in/a");
    check_contains(send_tree(0, "in"), "sending all of it anew");
    receive(0, "out/");
    receive(0, "out/");
    receive(0, "late/ receiver.name=late");
    sh(RSYNC " in/ copy");
    assert_like_rsyncs("out");
    assert_like_rsyncs("late");
    check_contains(send_tree(0, "in"), "nothing was sent");

    stream++;
    send_tree(0, "kept.tar");
    check_contains(receive(1, "unpacked/"), "has left entries out");
}

static void a_run_delivers_the_rest_before_it_fails(void **state)
{
    run(0, "weir dataset create in --total-files 300 --file-size 5000 --export-manifest list");
    sh("echo $PWD/in/missing >>list");
    check_contains(errors_of(run(1, "weir run --senders 3 sender.input=in sender.manifest=list "
                                    "receiver.output=out" SMALL)),
                   "in/missing: No such file");
    sh("diff -r -x '.weir-*' in out");
}

static void a_file_that_changes_is_taken_back(void **state)
{
    static const char *const changes[] = { "printf X 1<>in/a", "truncate -s 100000 in/a",
                                           "echo more >>in/a" };
    for (size_t i = 0; i < COUNT_OF(changes); i++, stream++) {
        sh("rm -rf in out && mkdir in && seq 99999 | head -c 256000 >in/a && echo 2 >in/b");
        struct process *sender = start_sender("--hold in");
        await_counter(sender, COUNTER_held, 1);
        sh("%s", changes[i]);
        kill(sender->pid, SIGUSR1);
        check_contains(errors_of(finished(sender, 1)), "in/a changed while it was read");
        check_contains(receive(3, "out/"), "in/a changed while it was read");
        sh("test ! -e out/a && cmp in/b out/b");
        assert_int_equal(count_matches("out/.weir-*/[0-9]*"), 0);
        send_tree(0, "in");
        receive(0, "out/");
        sh("diff -r in out");
    }
}

static void a_change_after_a_kill_does_not_block_the_next_attempt(void **state)
{
    sh("mkdir in && echo old >in/a && seq 99999 >in/b");
    send_some("in", COUNTER_bytes_delivered);
    sh("echo new >in/a");
    check_contains(send_tree(1, "in sender.part=1/1"), "is not the input that the broker holds");
    send_some("in", COUNTER_bytes_delivered);
    const char *said = send_tree(0, "in");
    check_contains(said, "going on from");
    assert_int_equal(count_in(said, "anew"), 0);
    receive(0, "out/");
    sh("diff -r in out");
    receive(3, "kept.tar receiver.name=archivist");
}

/* To the broker, such a sender and one of the same archive as a file are alike. */
static void what_the_first_release_began_goes_on_as_it_was(void **state)
{
    sh("mkdir in && seq 99999 >in/a");
    run(0, "weir run sender.input=in receiver.output=in.tar");
    send_some("in.tar", COUNTER_bytes_delivered);
    sh("setfattr -n user.new -v 1 in/a && rm -f out/.weir-*/placed");
    check_contains(send_tree(0, "in"), "going on from");
    receive(0, "out/");
    sh("diff -r in out");
}

static void patterns_exclude_what_they_do_in_rsync(void **state)
{
    sh("mkdir -p in/top in/d/top in/d/cache/x in/cache in/e/d/deep/er && cd in && touch a.tmp "
       "d/b.tmp d/keep top/f d/top/f d/cache/x/f e/cache e/d/keep 'x,y' 'sp ace' e/d/deep/er/core "
       "core '#n' && find . >../list && cd .. && "
       "printf '*.tmp\\n/top\\ncache/\\nd/keep\\nx,y\\n- sp ace\\ne/**/core\\n' >plain && " RSYNC
       " --exclude-from plain in/ copy");
    file_write_text("saved",
                    "\xef\xbb\xbf*.tmp \r\n#n\r\n\r\n ./top\r\n; x\r\n- sp ace\r\ne/**/core");
    const char *const words = "sender.exclude_file=saved sender.exclude=cache/,d/keep,x\\,y";
    run(0, "weir run --senders 2 sender.input=in receiver.output=out %s", words);
    assert_like_rsyncs("out");
    run(0, "weir run sender.input=in sender.manifest=list receiver.output=listed %s", words);
    assert_like_rsyncs("listed");
    static const char *const mistakes[][2] = { { "a\n!b\n", "saved:2: the pattern !b would" },
                                               { "\"*.tmp\"\n", "quote" },
                                               { "a\tb\n", "tab" } };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        file_write_text("saved", mistakes[i][0]);
        check_contains(send_tree(2, "in sender.exclude_file=saved"), mistakes[i][1]);
    }
}

/* It starts with links to the folder above and to a file there. The archive takes `entry`. */
static const char *unpack(int status, struct archive_entry *entry)
{
    static const char *const links[][2] = { { "up", ".." }, { "to-secret", "../secret" } };
    struct archive *archive = archive_write_new();
    struct archive_entry *link = archive_entry_new();
    archive_write_set_format_pax(archive);
    archive_write_open_filename(archive, "input");
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        archive_entry_set_pathname(link, links[i][0]);
        archive_entry_set_mode(link, S_IFLNK | 0777);
        archive_entry_set_symlink(link, links[i][1]);
        archive_write_header(archive, link);
    }
    assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    archive_entry_free(link);
    archive_entry_free(entry);
    archive_write_free(archive);
    stream++;
    send_tree(0, "input");
    return receive(status, geteuid() == 0 ? "out/ receiver.overwrite=true receiver.owners=true"
                                          : "out/ receiver.overwrite=true");
}

static struct archive_entry *entry_of(const char *path, mode_t mode, const char *original)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_uid(entry, MEMBER);
    archive_entry_copy_hardlink(entry, original);
    archive_entry_xattr_add_entry(entry, "user.mark", "1", 1);
    return entry;
}

static void an_archive_reaches_nothing_outside_and_grants_no_privilege(void **state)
{
    char absolute[PATH_MAX];
    sh("mkdir out && echo secret | tee secret >out/present && chmod 600 secret out/present && "
       "stat -c '%%a %%u %%h %%z' secret out/present >before");
    assert_true(path_resolve(absolute, "secret"));
    const char *const originals[][2] = { { "../secret", "outside" },
                                         { absolute, "outside" },
                                         { ".weir-partial-s3+default/state", "outside" },
                                         { "up/secret", "no file of this stream" },
                                         { "present", "no file of this stream" } };
    for (size_t i = 0; i < COUNT_OF(originals); i++) {
        check_contains(unpack(1, entry_of("taken", S_IFREG | 0777, originals[i][0])),
                       originals[i][1]);
        assert_int_equal(count_matches("out/taken"), 0);
    }
    check_contains(unpack(1, entry_of("up/taken", S_IFREG | 0777, "to-secret")), "in the way");
    check_contains(unpack(1, entry_of("up", S_IFDIR | 0777, NULL)), "in the way");
    check_contains(unpack(1, entry_of("device", S_IFCHR | 0666, NULL)), "no plain file");
    unpack(0, entry_of("twin", S_IFREG | 0777, "to-secret"));
    unpack(0, entry_of("to-secret", S_IFREG | 0777, NULL));
    sh("test -L out/twin && test ! -e taken && test -z \"$(getfattr -d . secret)\" && "
       "stat -c '%%a %%u %%h %%z' secret out/present | cmp - before");

    static const uint32_t capability[5] = { 0x02000001, 1 << 7 };
    struct archive_entry *entry = entry_of("program", S_IFREG | S_ISUID | S_ISGID | 0755, NULL);
    archive_entry_xattr_add_entry(entry, "security.capability", capability, sizeof(capability));
    archive_entry_xattr_add_entry(entry, "trusted.overlay.redirect", "/", 1);
    assert_int_equal(count_in(unpack(0, entry), "must not grant a privilege"), 1);
    sh("test $(stat -c %%a out/program) = 755 && getfattr -n user.mark out/program >/dev/null");
    assert_true(getxattr("out/program", "security.capability", NULL, 0) < 0);
    assert_true(getxattr("out/program", "trusted.overlay.redirect", NULL, 0) < 0);
}

static void gnu_tars_holes_and_hard_links_are_kept(void **state)
{
    sh("mkdir in && truncate -s 9M in/a && seq 999 >>in/a && ln in/a in/b && " RSYNC " in/ copy && "
       "tar -cSf input --format=pax -C in .");
    send_tree(0, "input");
    receive(0, "out/");
    assert_like_rsyncs("out");
}

#define tree_test(name) cmocka_unit_test_setup_teardown(name, enter, leave)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        tree_test(a_tree_arrives_as_rsync_leaves_it),
        tree_test(it_does_so_after_kills),
        tree_test(a_file_with_more_holes_than_a_header_lists_arrives),
        tree_test(root_keeps_owners_when_asked),
        tree_test(what_the_target_cannot_keep_is_said_once),
        tree_test(groups_are_inherited_in_a_project_folder),
        tree_test(what_cannot_be_read_is_listed_and_comes_with_the_next_attempt),
        tree_test(a_run_delivers_the_rest_before_it_fails),
        tree_test(a_file_that_changes_is_taken_back),
        tree_test(a_change_after_a_kill_does_not_block_the_next_attempt),
        tree_test(what_the_first_release_began_goes_on_as_it_was),
        tree_test(patterns_exclude_what_they_do_in_rsync),
        tree_test(an_archive_reaches_nothing_outside_and_grants_no_privilege),
        tree_test(gnu_tars_holes_and_hard_links_are_kept),
        tree_test(the_output_may_span_file_systems),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
