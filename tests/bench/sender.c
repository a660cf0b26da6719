/*
 * A program sends so many messages through libweir, one call each, and exits once all are durable.
 * A loan is filled as srcd's generator fills its buffers. Any other message is copied from one
 * buffer.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir.h>

#include "payload/generator.h"

static int send_loans(weir_handle *sender, uint64_t count, size_t bytes)
{
    int result = WEIR_OK;
    for (uint64_t i = 0; result == WEIR_OK && i < count; i++) {
        struct weir_message message;
        if ((result = weir_loan(sender, &message, bytes, WEIR_FOREVER)) < 0)
            break;
        generator_fill(message.data, i * bytes, bytes);
        result = weir_send(sender, &message, 0, WEIR_FOREVER);
    }
    return result;
}

static int send_copies(weir_handle *sender, uint64_t count, size_t bytes)
{
    struct weir_message message = { .data = calloc(1, bytes), .bytes = bytes };
    int result = WEIR_OK;
    for (uint64_t i = 0; result == WEIR_OK && i < count; i++)
        result = weir_send(sender, &message, 0, WEIR_FOREVER);
    free(message.data);
    return result;
}

int main(int argc, char *argv[])
{
    if (argc < 4) {
        fputs("usage: bench_sender loans|copies COUNT BYTES [KEY=VALUE]...\n", stderr);
        return EXIT_USAGE;
    }
    const struct weir_options options = { .size = sizeof(options),
                                          .role = WEIR_SENDER,
                                          .settings = (const char *const *)argv + 4 };
    weir_handle *sender = NULL;
    int result = weir_open(&sender, &options, WEIR_FOREVER);
    if (result == WEIR_OK)
        result = (strcmp(argv[1], "loans") == 0 ? send_loans : send_copies)(
            sender, strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10));
    if (result == WEIR_OK)
        result = weir_end(sender, WEIR_FOREVER);
    if (result < 0)
        fprintf(stderr, "%s\n", weir_last_error()->text);
    weir_close(sender, 0);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
