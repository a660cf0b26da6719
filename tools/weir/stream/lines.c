#include "weir/stream/lines.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/envelope.h"
#include "base/json.h"
#include "base/moment.h"
#include "daemon/allocate.h"
#include "payload/threaded.h"

struct lines {
    struct output output;
    bool has_warned; /* of a message without a time */
};

/* In ASCII, so that nothing that a sender wrote can steer a terminal. It takes the value. */
static void print_json(const char *key, json_t *value)
{
    printf(",\"%s\":", key);
    json_dumpf(require_memory(value), stdout, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(value);
}

/* Text that is not UTF-8 has a "?" for each byte outside ASCII. */
static void print_text(const char *key, const char *text, size_t bytes)
{
    json_t *string = json_stringn(text, bytes);
    if (string == NULL) {
        char *copy = memcpy(allocate(bytes, 1), text, bytes);
        for (size_t i = 0; i < bytes; i++)
            if ((unsigned char)copy[i] > 127)
                copy[i] = '?';
        string = json_stringn(copy, bytes);
        free(copy);
    }
    print_json(key, string);
}

static bool is_printable(const char *text, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (text[i] < ' ' || text[i] > '~')
            return false;
    return true;
}

/* JSON goes out as it came where it can, which keeps every digit of its numbers. */
static void print_meta(const char *meta, size_t bytes)
{
    bool is_kept = is_printable(meta, bytes);
    /* Jansson would stop at a NUL. */
    json_t *value =
        memchr(meta, '\0', bytes) != NULL
            ? NULL
            : json_loadb(meta, bytes,
                         JSON_DECODE_ANY | JSON_ALLOW_NUL | (is_kept ? JSON_DECODE_INT_AS_REAL : 0),
                         NULL);
    if (value == NULL) {
        print_text("meta_text", meta, bytes);
    } else if (is_kept) {
        printf(",\"meta\":%.*s", (int)bytes, meta);
        json_decref(value);
    } else {
        print_json("meta", value);
    }
}

static void print_numbers(const char *key, const void *numbers, uint64_t count, size_t width)
{
    printf(",\"%s\":[", key);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t number = 0;
        memcpy(&number, (const uint8_t *)numbers + i * width, width);
        printf("%s%" PRIu64, i > 0 ? "," : "", number);
    }
    putchar(']');
}

static void print_envelope(const struct envelope *envelope)
{
    printf(",\"bytes\":%" PRIu64, envelope->payload_bytes);
    if (envelope->meta_bytes > 0)
        print_meta(envelope->meta, envelope->meta_bytes);
    if (envelope->dtype != NULL) {
        print_text("dtype", envelope->dtype, strlen(envelope->dtype));
        print_numbers("shape", envelope->shape, envelope->dimension_count, sizeof(uint64_t));
    }
    if (envelope->part_count > 0)
        print_numbers("parts", envelope->part_bytes, envelope->part_count, sizeof(uint32_t));
}

static void print_batch(struct lines *lines, const struct batch *batch, struct error *err)
{
    const uint8_t *data = extent_data(&batch->extents[0]);
    char times[96] = "\"time\":null,\"time_ns\":null";
    if (batch->time_ns != 0) {
        text_format(times, sizeof(times), "\"time\":\"%s\",\"time_ns\":%" PRIu64,
                    format_time(batch->time_ns).text, batch->time_ns);
    } else if (!lines->has_warned) {
        diag_warning("the message at position %" PRIu64 " has no time; release 0.1.0 stored none",
                     batch->mark.position);
        lines->has_warned = true;
    }
    for (uint32_t i = 0; i < batch->count; data += batch->table[i++].bytes) {
        struct envelope envelope;
        if (envelope_of_message(&envelope, batch, i, data, err) < 0)
            return;
        printf("{\"position\":%" PRIu64 ",%s", batch->mark.position + i, times);
        print_envelope(&envelope);
        puts("}");
    }
}

static void take(struct output *output, struct output_request *request)
{
    if (request->batch == NULL)
        return;
    print_batch(OWNER_OF(output, struct lines, output), request->batch, &output->error);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return;
    /* This thread blocks the signal that ends any other program quietly in front of head(1). */
    int code = errno;
    if (code == EPIPE)
        kill(getpid(), SIGPIPE);
    error_format_system(&output->error, -code, "cannot write standard output");
    clearerr(stdout); /* so that it is reported once */
}

static void flush(struct output *output, struct output_request *request)
{
    request->done(request);
}

static void destroy(struct output *output)
{
    threaded_cancel_output(output);
    free(OWNER_OF(output, struct lines, output));
}

int lines_open(struct output **out, struct core *core, struct error *err)
{
    static const struct output_ops ops = {
        .write = threaded_write,
        .flush = flush,
        .cancel = threaded_cancel_output,
        .destroy = destroy,
        .take = take,
    };
    struct lines *lines = allocate(1, sizeof(*lines));
    lines->output =
        (struct output){ .ops = &ops, .name = "standard output", .takes_messages = true };
    if (threaded_start(&lines->output.worker, core, err) < 0) {
        free(lines);
        return error_code(err);
    }
    *out = &lines->output;
    return 0;
}
