/* Folders and manifests, through the pipeline and back into a tree. */
#include <archive.h>
#include <archive_entry.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/cluster.h"
#include "support/confine.h"

#define SMALL "sender_to_broker.message_size=1000 sender_to_broker.messages_per_batch=3 "
#define LIST "find . -mindepth 1 -printf '%%p %%y %%m %%T@ %%l\\0' | sort -z"

static void make_tree(void)
{
    assert_int_equal(
        shell(
            "mkdir -p in/empty in/a/b/c in/closed in/private && cd in && echo 1 >'a b' && "
            "echo 2 >'line\nbreak' && echo 3 >'\xff\xfe' && echo 4 >'a/caf\xc3\xa9' && "
            ": >a/b/nothing && ln -s /etc/passwd out && ln -s missing a/dangling && "
            "echo 5 >a/b/c/$(printf %%0200d 0) && for i in $(seq 40); do echo $i >closed/$i; done "
            "&& "
            "chmod 400 'a b' && chmod 751 a/b/nothing && chmod 555 closed && chmod 700 private && "
            "touch -h -d '2001-02-03 04:05:06.789' out a/b 'a b'"),
        0);
    make_input("in/a/large", 300001);
}

static void assert_same_trees(const char *tree, const char *other)
{
    assert_int_equal(shell("diff -r --no-dereference %s %s", tree, other), 0);
    assert_int_equal(
        shell("(cd %s && " LIST ") >one && (cd %s && " LIST ") | cmp - one", tree, other), 0);
}

static uint64_t files_in_result(void)
{
    json_t *result = load_json("result");
    uint64_t files = number_at(result, "files");
    json_decref(result);
    return files;
}

static void a_tree_arrives_as_it_was(void **state)
{
    make_tree();
    run(0, "weir run --json result sender.input=in receiver.output=one-sender " SMALL);
    assert_same_trees("in", "one-sender");
    assert_int_equal(files_in_result(), 49);
    run(0, "weir run --json result --senders 4 --brokers 2 sender.input=in "
           "receiver.output=four " SMALL);
    assert_same_trees("in", "four");
    assert_int_equal(files_in_result(), 49);
    run(0, "weir run sender.input=in receiver.output=in.tar");
    assert_int_equal(shell("mkdir untarred && tar -xpf in.tar -C untarred 2>/dev/null"), 0);
    assert_same_trees("in", "untarred");
    assert_int_equal(shell("chmod -R u+w ."), 0);
}

static void an_ordinary_user_fills_a_read_only_folder(void **state)
{
    make_tree();
    assert_int_equal(shell("chmod -R a+rX in && chmod 777 ."), 0);
    struct process *broker = start_broker("pipeline.trust_network=true"); /* for the other user */
    struct process *receivers[3];
    for (unsigned i = 0; i < COUNT_OF(receivers); i++) {
        run(0, "srcd %s sender.input=in sender.part=%u/3 pipeline.stream=s%u " SMALL,
            address_of(broker), i + 1, i);
        before_next_exec = become_ordinary_user;
        receivers[i] = spawn("sinkd %s receiver.output=out/ pipeline.stream=s%u " SMALL,
                             address_of(broker), i);
    }
    for (unsigned i = 0; i < COUNT_OF(receivers); i++)
        expect_exit(receivers[i], 0);
    assert_same_trees("in", "out");
    assert_int_equal(shell("chmod -R u+w ."), 0);
}

static void senders_share_an_input_or_have_their_own(void **state)
{
    run(0, "weir dataset create in/sender-0 --total-files 5 --file-size 100");
    run(0, "weir dataset create in/sender-1 --total-files 7 --file-size 10");
    run(0, "weir run --senders 2 sender.input=in receiver.output=all sender.distribution=shared");
    assert_same_trees("in", "all/sender-0");
    assert_same_trees("in", "all/sender-1");
    run(0,
        "weir run --senders 2 sender.input=in receiver.output=own sender.distribution=per_sender");
    assert_int_equal(shell("diff -r in own"), 0);
    run(0,
        "weir run --sender-ids 1,0 --receivers 4 --path-template n{id} sender.input=in/sender-{id} "
        "receiver.output=copies");
    assert_same_trees("in/sender-1", "copies/n1.receiver-0");
    assert_same_trees("in/sender-0", "copies/n0.receiver-1");
    run(0, "weir run --senders 2 pipeline.total_data_bytes=1000 receiver.output=made");
    make_generated("expected", 1000);
    assert_same_files("made.sender-0", "expected");
    assert_same_files("made.sender-1", "expected");
}

static void a_large_file_is_split_into_ranges(void **state)
{
    assert_int_equal(mkdir("in", 0777), 0);
    make_generated("in/large", 64 * MIB + 1);
    make_input("small", 2 * MIB + 7);
    run(0, "weir run --json result --senders 3 sender.input=in receiver.output=out");
    assert_same_trees("in", "out");
    json_t *result = load_json("result");
    JSON_EACH(stream, json_at(result, "streams"))
        assert_in_range(number_at(stream, "bytes"), 20 * MIB, 23 * MIB);
    json_decref(result);
    run(0, "weir run --senders 4 sender.input=small receiver.output=copy");
    assert_same_files("small", "copy");
    assert_int_equal(count_matches(".weir-*"), 0);
}

static void an_old_file_of_the_same_size_and_time_is_not_taken_for_a_range(void **state)
{
    make_input("split", 2 * MIB);
    assert_int_equal(shell("mkdir -p out/.weir-partial-s1+default out/.weir-partial-s2+default && "
                           "truncate -s 2M out/split && touch -r split out/split"),
                     0);
    struct process *broker = start_broker("");
    /* An attempt in three ranges is given up after the first. */
    for (unsigned i = 0; i < 3; i++) {
        run(0, "srcd %s sender.input=split sender.part=%s pipeline.stream=s%u", address_of(broker),
            (const char *[]){ "1/3", "1/2", "2/2" }[i], i);
        run(0, "sinkd %s receiver.output=out receiver.overwrite=true pipeline.stream=s%u",
            address_of(broker), i);
    }
    assert_same_files("out/split", "split");
    assert_int_equal(count_matches("out/.weir-*"), 0);
    check_contains(
        errors_of(run(2, "weir run --senders 2 sender.input=split receiver.output=o{id}")),
        "go to one file");
}

static void a_manifest_chooses_the_files(void **state)
{
    run(0, "weir dataset create in --dir-depth 2 --dir-width 3 --total-files 18 --file-size 5000 "
           "--export-manifest all");
    assert_int_equal(count_matches("in/dir-[0-2]/dir-[0-2]/file-*"), 18);
    run(0, "weir dataset create again --manifest all --file-size 5000");
    assert_int_equal(shell("diff -r -x .weir-dataset in again"), 0);
    run(0, "weir run --senders 2 sender.manifest=all receiver.output=out");
    assert_int_equal(shell("diff -r -x .weir-dataset in out"), 0);
    file_write_text(
        "some",
        "\xef\xbb\xbf# chosen\r\n\r\ndir-2//dir-2/file-0000017\r\n./dir-0/dir-0/file-0000000");
    run(0, "weir run sender.manifest=some sender.input=in receiver.output=two");
    assert_int_equal(count_matches("two/*/*/*"), 2);
    assert_same_files("in/dir-2/dir-2/file-0000017", "two/dir-2/dir-2/file-0000017");

    static const char *const faults[][2] = {
        { "dir-0\nnone\n", "bad:2: cannot read" },
        { "../all\n", "is outside" },
        { "up/all\n", "pass through no link" },
        { "# nothing\n", "lists no file" },
    };
    assert_int_equal(symlink("..", "in/up"), 0);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        file_write_text("bad", faults[i][0]);
        check_contains(errors_of(run(1, "weir run sender.manifest=bad sender.input=in")),
                       faults[i][1]);
    }
}

static void blanks_end_a_manifests_line_unless_they_are_part_of_a_name(void **state)
{
    assert_int_equal(shell("mkdir -p in/empty && cd in && touch plain both 'both ' 'blank '"), 0);
    file_write_text("in/list", "plain \t\r\nboth \nblank  \t\nempty/ \n");
    run(0, "weir run sender.manifest=in/list receiver.output=out");
    assert_int_equal(shell("rm in/both in/list && diff -r in out"), 0);
}

static void the_same_request_for_a_dataset_makes_nothing(void **state)
{
    run(0, "weir dataset create in --dir-depth 0 --total-files 2");
    file_write_text("in/file-0000001", "kept");
    check_contains(errors_of(run(0, "weir dataset create in --dir-depth 0 --total-files 2")),
                   "already");
    check_contains(errors_of(run(2, "weir dataset create in --total-files 3")), "new or empty");
    assert_file_holds("in/file-0000001", "kept");
    file_write_text("list", ".\n./x\n./x/y\n./.weir-dataset\nz\n");
    check_contains(errors_of(run(0, "weir dataset create other --manifest list --total-files 9")),
                   "overrides");
    assert_int_equal(shell("test $(find other -type f -size 64k | wc -l) = 2 && test -f other/x/y"),
                     0);
}

static void a_tree_survives_kills_and_shows_only_whole_files(void **state)
{
    run(0, "weir dataset create in --total-files 300 --file-size 10000");
    make_generated("in/dir-1/large", 2 * MIB);
    struct process *broker = start_broker("");
    for (unsigned round = 0;; round++) {
        bool is_last = round == 8;
        struct process *sender =
            spawn("srcd %s sender.input=in %s sender_to_broker.message_size=7001",
                  address_of(broker), is_last ? "" : "sender.rate=100KB/s sender.burst=500KB");
        struct process *receiver =
            spawn("sinkd %s receiver.output=out/ " SMALL, address_of(broker));
        if (is_last) {
            expect_exit(sender, 0);
            expect_exit(receiver, 0);
            break;
        }
        await_counter(sender, COUNTER_bytes_acknowledged, 400000);
        await_counter(receiver, round % 2 == 0 ? COUNTER_bytes_delivered : COUNTER_bytes_received,
                      300000);
        end_process(receiver, SIGKILL);
        end_process(sender, SIGKILL);
        assert_int_equal(shell("! diff -rq in out | grep -v '^Only in in\\|: .weir-partial'"), 0);
    }
    assert_same_trees("in", "out");
    run(0, "sinkd %s receiver.output=out/", address_of(broker));
    assert_same_trees("in", "out");
}

static void other_data_is_replaced_only_when_asked(void **state)
{
    assert_int_equal(shell("mkdir in out && echo new >in/a && echo old >out/a"), 0);
    check_contains(errors_of(run(2, "weir run sender.input=in receiver.output=out")),
                   "receiver.overwrite");
    assert_file_holds("out/a", "old\n");
    run(0, "weir run sender.input=in receiver.output=out receiver.overwrite=true");
    run(0, "weir run sender.input=in receiver.output=out");
    assert_same_trees("in", "out");
    check_contains(errors_of(run(2, "weir run sender.input=in receiver.output=in/copy")),
                   "would be sent too");
    check_contains(errors_of(run(2, "weir run sender.input=.")), "broker.log_dir lies in");
}

/* With a link "up" to the folder above in front. */
static void write_archive(const char *path)
{
    struct archive *archive = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_write_set_format_pax(archive);
    archive_write_open_filename(archive, "input");
    archive_entry_set_pathname(entry, "up");
    archive_entry_set_mode(entry, S_IFLNK | 0777);
    archive_entry_set_symlink(entry, "..");
    archive_write_header(archive, entry);
    archive_entry_set_pathname(archive_entry_clear(entry), path);
    archive_entry_set_mode(entry, S_IFREG | S_ISUID | 0755);
    archive_entry_set_size(entry, 2000);
    archive_write_header(archive, entry);
    archive_entry_free(entry);
    archive_write_free(archive);
}

static const char *unpack(struct process *broker, int status)
{
    static unsigned number;
    run(0, "srcd %s sender.input=input pipeline.stream=s%u", address_of(broker), ++number);
    return errors_of(run(status, "sinkd %s receiver.output=out/ pipeline.stream=s%u",
                         address_of(broker), number));
}

static void nothing_is_written_outside_the_folder(void **state)
{
    char absolute[PATH_MAX];
    struct stat status;
    struct process *broker = start_broker("");
    assert_true(path_resolve(absolute, "escaped"));
    const char *const paths[][2] = { { "../escaped", "outside" },
                                     { "a/../../escaped", "outside" },
                                     { absolute, "outside" },
                                     { "up/escaped", "in the way" } };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        write_archive(paths[i][0]);
        check_contains(unpack(broker, 1), paths[i][1]);
        assert_int_equal(count_matches("escaped"), 0);
    }
    write_archive("program");
    unpack(broker, 0);
    assert_int_equal(stat("out/program", &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0755);

    write_archive("cut");
    assert_int_equal(truncate("input", 2000), 0);
    check_contains(unpack(broker, 1), "is incomplete");
    assert_int_equal(count_matches("out/cut"), 0);
    make_generated("input", 5000);
    check_contains(unpack(broker, 1), "no dataset");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(a_tree_arrives_as_it_was),
        process_test(an_ordinary_user_fills_a_read_only_folder),
        process_test(senders_share_an_input_or_have_their_own),
        process_test(a_large_file_is_split_into_ranges),
        process_test(an_old_file_of_the_same_size_and_time_is_not_taken_for_a_range),
        process_test(a_manifest_chooses_the_files),
        process_test(blanks_end_a_manifests_line_unless_they_are_part_of_a_name),
        process_test(the_same_request_for_a_dataset_makes_nothing),
        process_test(a_tree_survives_kills_and_shows_only_whole_files),
        process_test(other_data_is_replaced_only_when_asked),
        process_test(nothing_is_written_outside_the_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
