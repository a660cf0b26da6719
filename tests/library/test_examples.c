/* The C examples of docs/examples run with the shared object, on the transport that is named. */
#include <signal.h>

#include "support/process.h"

#define CAMERA WEIR_EXAMPLE_DIR "/camera"
#define RECEIVER WEIR_EXAMPLE_DIR "/poll_receiver"
#define PIXELS (480 * 640)

/* What the receiver prints of a camera's frames, the first of which is at `position`. */
static const char *lines_of(unsigned position, unsigned frames)
{
    static char lines[1024];
    lines[0] = '\0';
    for (unsigned frame = 0; frame < frames; frame++) {
        unsigned sum = 0;
        for (unsigned i = frame; i < frame + PIXELS; i++)
            sum += i % 256 + i / 256 % 256;
        text_append(lines, sizeof(lines), "%u: %d bytes, sum %u {\"frame\": %u}\n",
                    position + frame, 2 * PIXELS, sum, frame);
    }
    return lines;
}

static void write_conf(const char *path, const char *more)
{
    char text[512];
    file_write_text(path, text_format(text, sizeof(text),
                                      "pipeline = { trust_network = true; };\n"
                                      "sender_to_broker = { messages_per_batch = 1; };\n"
                                      "broker_to_receiver = { messages_per_batch = 1; };\n%s",
                                      more));
}

static void the_receiver_shows_each_frame_once_across_a_signal(void **state)
{
    write_conf("weir.conf", "");
    write_conf("open.conf", "sender = { on_eof = \"keep_open\"; };\n");
    const char *address = strchr(address_of(start_broker("")), '=') + 1;
    struct process *receiver = spawn(RECEIVER " %s weir.conf", address);
    run(0, CAMERA " %s 3 open.conf", address);
    await_output(receiver, "{\"frame\": 2}\n");
    end_process(receiver, SIGINT);
    assert_string_equal(output_of(finished(receiver, 0)), lines_of(0, 3));

    run(0, CAMERA " %s 2 weir.conf", address);
    assert_string_equal(output_of(run(0, RECEIVER " %s weir.conf", address)), lines_of(3, 2));
    check_contains(errors_of(run(1, CAMERA " %s 2 weir.conf", address)), "camera: stream camera");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(the_receiver_shows_each_frame_once_across_a_signal),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
