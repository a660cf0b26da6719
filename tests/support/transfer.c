#include "support/transfer.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "payload/generator.h"

#define CHUNK_BYTES 5003
#define CHUNK_INTERVAL_US 2000
#define SMALL_BATCHES "sender_to_broker.message_size=4KiB sender_to_broker.max_concurrent_batches=4"

struct file_name {
    char text[NAME_BYTES + 16];
};

static struct file_name file_of(const struct transfer *transfer, const char *kind)
{
    struct file_name name;
    text_format(name.text, sizeof(name.text), "%s.%s", transfer->stream, kind);
    return name;
}

/* It goes on while the pipe has its name, and keeps a copy of what it writes. */
static _Noreturn void write_pipe(const struct transfer *transfer)
{
    uint8_t chunk[CHUNK_BYTES];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int input = open(file_of(transfer, "input").text, O_WRONLY | O_CLOEXEC);
    int fifo = open(file_of(transfer, "fifo").text, O_WRONLY | O_CLOEXEC);
    for (uint64_t offset = 0; access(file_of(transfer, "fifo").text, F_OK) == 0;
         offset += CHUNK_BYTES) {
        generator_fill(chunk, offset, CHUNK_BYTES);
        if (write(fifo, chunk, CHUNK_BYTES) != CHUNK_BYTES ||
            write(input, chunk, CHUNK_BYTES) != CHUNK_BYTES)
            _exit(EXIT_FAILURE);
        usleep(CHUNK_INTERVAL_US);
    }
    _exit(EXIT_SUCCESS);
}

struct transfer transfer_start(const char *stream, const char *settings)
{
    struct transfer transfer = { .stream = stream };
    file_write_text(file_of(&transfer, "input").text, "");
    assert_int_equal(mkfifo(file_of(&transfer, "fifo").text, 0600), 0);
    if ((transfer.writer = fork()) == 0)
        write_pipe(&transfer);
    assert_true(transfer.writer > 0);
    transfer.sender = spawn("srcd - <%s pipeline.stream=%s " SMALL_BATCHES " %s",
                            file_of(&transfer, "fifo").text, stream, settings);
    transfer.receiver = spawn("sinkd %s pipeline.stream=%s " SMALL_BATCHES " %s",
                              file_of(&transfer, "output").text, stream, settings);
    return transfer;
}

void transfer_await_progress(const struct transfer *transfer)
{
    struct stat input;
    assert_int_equal(stat(file_of(transfer, "input").text, &input), 0);
    uint64_t unwritten = (uint64_t)input.st_size + CHUNK_BYTES + 1;
    await_counter(transfer->sender, COUNTER_bytes_acknowledged, unwritten);
    await_counter(transfer->receiver, COUNTER_bytes_delivered, unwritten);
}

void transfer_finish(const struct transfer *transfer)
{
    int status = 0;
    assert_int_equal(unlink(file_of(transfer, "fifo").text), 0);
    expect_exit(transfer->sender, 0);
    expect_exit(transfer->receiver, 0);
    assert_int_equal(waitpid(transfer->writer, &status, 0), transfer->writer);
    assert_int_equal(status, 0);
    assert_same_files(file_of(transfer, "output").text, file_of(transfer, "input").text);
}

void transfer_expect_copy(const struct transfer *transfer, const char *log_dir)
{
    assert_same_files(run(0, "weir log cat %s %s", log_dir, transfer->stream)->out,
                      file_of(transfer, "input").text);
}
