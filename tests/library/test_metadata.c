/* What the daemons and the tools make of a program's messages, with their envelopes and times. */
#include <signal.h>

#include "base/moment.h"
#include "library/program.h"

static struct process *broker;

static void send_text(weir_handle *sender, const char *text, const char *meta)
{
    struct weir_message message = {
        .data = (void *)text, .bytes = strlen(text), .meta = meta, .meta_bytes = strlen(meta)
    };
    check_call(weir_send(sender, &message, 0, PATIENCE));
}

static void assert_bytes(const char *path, const char *expected, size_t bytes)
{
    file_write("expected", expected, bytes);
    assert_same_files(path, "expected");
}

#define receive(status, settings) run(status, "sinkd %s %s", address_of(broker), settings)
#define read_stream(status, words) run(status, "weir stream read %s %s", address_of(broker), words)

static void outputs_get_only_the_payload(void **state)
{
    static const char prefixed[] = "\0\0\0\0\3\0\0\0one\4\0\0\0two\n\0\0\0\0\3\0\0\0end\0\0\0\0";
    static const char *const texts[][2] = { { "", "" },  { "one", "{}" }, { "two\n", "" },
                                            { "", "1" }, { "end", "x" },  { "", "" } };
    broker = serve("");
    weir_handle *sender = open_sender("", 0);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        send_text(sender, texts[i][0], texts[i][1]);
    finish_sender(sender);
    assert_string_equal(output_of(run(0, "weir log cat log default")), "onetwo\nend");
    assert_bytes(run(0, "weir log cat --framing length_prefixed log default")->out, prefixed,
                 sizeof(prefixed) - 1);

    /* Each output stops at every message, and resumes. */
    for (size_t until = 1; until <= COUNT_OF(texts); until++)
        assert_int_equal(
            shell("s() { %s/sinkd -s %s -s receiver.until=%zu \"$@\" 2>>errors; } && "
                  "s -s receiver.name=a bytes && s -s receiver.name=b -s receiver.framing=lines "
                  "lines && "
                  "s -s receiver.name=c -s receiver.framing=length_prefixed prefixed && "
                  "s -s receiver.name=d -s receiver.rotate=4 series && s -s receiver.name=e - "
                  ">>standard && "
                  "s -s receiver.name=f -- sh -c 'cat >>piped'",
                  WEIR_BIN_DIR, address_of(broker), until),
            0);
    assert_file_holds("bytes", "onetwo\nend");
    assert_file_holds("standard", "onetwo\nend");
    assert_file_holds("piped", "onetwo\nend");
    assert_file_holds("lines", "\none\ntwo\n\nend\n\n");
    assert_bytes("prefixed", prefixed, sizeof(prefixed) - 1);
    assert_file_holds("series.00000000000000000000", "one");
    assert_file_holds("series.00000000000000000002", "two\n");
    assert_file_holds("series.00000000000000000004", "end");
}

static void many_lengths_and_fixed_frames_are_written(void **state)
{
    static const char empty[4 * 3000];
    broker = serve("");
    weir_handle *sender = open_sender("", 0);
    for (size_t i = 0; i < sizeof(empty) / 4; i++)
        send_text(sender, "", "");
    send_text(sender, "abc", "1");
    send_text(sender, "def",
              "{\"a longer one\": \"than fits in the room that the other's envelope has\"}");
    send_text(sender, "gh", "3");
    finish_sender(sender);
    receive(0, "receiver.framing=length_prefixed receiver.until=3000 lengths");
    assert_bytes("lengths", empty, sizeof(empty));
    check_contains(errors_of(receive(1, "receiver.framing=fixed receiver.from=3000 frames")),
                   "position 3002 has 2 bytes, and a frame has 3");
    assert_file_holds("frames", "abcdef");
}

static void a_folder_is_rebuilt_from_messages_with_metadata(void **state)
{
    size_t bytes = 0;
    assert_int_equal(
        shell("mkdir tree && seq 3000 >tree/a && seq 9 >tree/b && tar -cf tree.tar -C tree a b"),
        0);
    char *archive = file_read("tree.tar", &bytes);
    broker = serve("");
    weir_handle *sender = open_sender("", 0);
    for (size_t at = 0; at < bytes; at += 1000) {
        struct weir_message message = {
            .data = archive + at, .bytes = min_u64(1000, bytes - at), .meta = "{}", .meta_bytes = 2
        };
        check_call(weir_send(sender, &message, 0, PATIENCE));
    }
    finish_sender(sender);
    free(archive);
    check_contains(errors_of(receive(1, "receiver.until=5 copy/")),
                   "run this again without receiver.until");
    receive(0, "copy/");
    assert_int_equal(shell("diff -r tree copy"), 0);
}

/* Without its times, which it checks. The caller frees it. */
static char *line_at(const char *text, size_t index, uint64_t *time_ns)
{
    for (; index > 0; index--)
        text = strchr(text, '\n') + 1;
    json_t *line = json_loadb(text, strcspn(text, "\n"), JSON_ALLOW_NUL, NULL);
    *time_ns = number_at(line, "time_ns");
    assert_int_equal(strlen(json_find_text(line, "time")),
                     strlen("2024-05-01T12:00:00.000000000Z"));
    json_object_del(line, "time");
    json_object_del(line, "time_ns");
    char *rest = json_dumps(line, JSON_COMPACT);
    json_decref(line);
    return rest;
}

static void stream_read_prints_all_but_the_payload(void **state)
{
    static const char *const lines[] = {
        "{\"position\":0,\"bytes\":5}",
        "{\"position\":1,\"bytes\":1,\"meta\":{\"frame\":7}}",
        "{\"position\":2,\"bytes\":0,\"meta\":{\"site\":\"Z\303\274rich\"}}",
        "{\"position\":3,\"bytes\":1,\"meta_text\":\"\\u001B[2J\\\"}\\n?\"}",
        "{\"position\":4,\"bytes\":6,\"dtype\":\"|u1\",\"shape\":[2,3],\"parts\":[6,0]}",
    };
    uint64_t times[COUNT_OF(lines)];
    char words[96];
    broker = serve("");
    check_contains(errors_of(read_stream(1, "")), "there is no stream default");
    weir_handle *sender = open_sender("", 0);
    send_text(sender, "plain", "");
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    send_text(sender, "x", "{\"frame\": 7}");
    send_text(sender, "", "{\n\"site\": \"Z\303\274rich\"}");
    send_text(sender, "x", "\033[2J\"}\n\233");
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));
    struct weir_message array = { .data = "abcdef",
                                  .bytes = 6,
                                  .dtype = "|u1",
                                  .shape = (uint64_t[]){ 2, 3 },
                                  .dimension_count = 2,
                                  .part_bytes = (uint32_t[]){ 6, 0 },
                                  .part_count = 2 };
    check_call(weir_send(sender, &array, 0, PATIENCE));
    check_call(weir_wait(sender, WEIR_DURABLE, WEIR_ALL, PATIENCE));

    struct process *reader = read_stream(0, "");
    assert_string_equal(errors_of(reader), "");
    assert_int_equal(
        shell("test $(wc -l <%s) = 5 && ! LC_ALL=C grep -q '[^ -~]' %s", reader->out, reader->out),
        0);
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        char *line = line_at(output_of(reader), i, &times[i]);
        assert_string_equal(line, lines[i]);
        free(line);
    }
    text_format(words, sizeof(words), "--from %s --until %s", format_time(times[1]).text,
                format_time(times[4]).text);
    assert_int_equal(shell("test $(wc -l <%s) = 3", read_stream(0, words)->out), 0);
    json_t *status =
        json_loads(output_of(run(0, "weir stream stat --json %s", address_of(broker))), 0, NULL);
    assert_int_equal(number_at(status, "first_time_ns"), times[0]);
    assert_int_equal(number_at(status, "last_time_ns"), times[4]);
    assert_int_equal(json_array_size(json_at(status, "receivers")), 0);
    json_decref(status);
    check_contains(output_of(run(0, "weir stream stat %s", address_of(broker))),
                   format_time(times[4]).text);
    check_contains(output_of(run(0, "weir stream list %s", address_of(broker))),
                   format_time_to_second(times[0]).text);

    reader = spawn("weir stream read --from 5 --follow %s", address_of(broker));
    send_text(sender, "later", "");
    check_call(weir_abort(sender, "enough", PATIENCE));
    check_call(weir_close(sender, 0));
    expect_exit(reader, 3);
    check_contains(output_of(reader), "{\"position\":5,");
}

static void a_sender_that_grows_is_no_loss(void **state)
{
    static const char *const brokers[] = {
        "", "broker.forward_strategy=passthrough",
        "broker.forward_strategy=passthrough broker.passthrough_persist=false"
    };
    for (size_t i = 0; i < COUNT_OF(brokers); i++) {
        assert_int_equal(shell("rm -rf log"), 0);
        broker = serve(brokers[i]);
        struct process *receiver = spawn("sinkd %s", address_of(broker));
        weir_handle *sender = open_sender("", 0);
        send_numbered(sender, 0, 1, 5 * MIB);
        send_numbered(sender, 1, 3, 100);
        send_numbered(sender, 3, 4, 20 * MIB);
        finish_sender(sender);
        expect_exit(receiver, 0);
        assert_int_equal(counter_of(receiver, COUNTER_bytes_delivered), 25 * MIB + 200);
        assert_int_equal(
            counter_of(broker, COUNTER_links_lost) + counter_of(receiver, COUNTER_links_lost), 0);
        if (strstr(errors_of(broker), "warning") != NULL ||
            strstr(errors_of(receiver), "warning") != NULL)
            fail_with("%s%s", errors_of(broker), errors_of(receiver));
        end_process(broker, SIGTERM);
    }
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(outputs_get_only_the_payload),
        process_test(many_lengths_and_fixed_frames_are_written),
        process_test(a_folder_is_rebuilt_from_messages_with_metadata),
        process_test(stream_read_prints_all_but_the_payload),
        process_test(a_sender_that_grows_is_no_loss),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
