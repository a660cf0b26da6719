/*
 * A camera takes its frames straight into the memory that the NIC reads, and sends each as an array
 * with its number. It succeeds only once every frame is durable.
 *
 *     cc camera.c -o camera $(pkg-config --cflags --libs weir)
 *     ./camera 127.0.0.1:7470 100 [weir.conf]
 */
#include <stdio.h>
#include <stdlib.h>
#include <weir.h>

#define ROWS 480
#define COLUMNS 640

/* A real camera's driver would write here. */
static void expose(uint16_t *pixels, unsigned long frame)
{
    for (unsigned long i = 0; i < (unsigned long)ROWS * COLUMNS; i++)
        pixels[i] = (uint16_t)(frame + i);
}

static int send_frame(weir_handle *sender, unsigned long frame)
{
    static const uint64_t shape[] = { ROWS, COLUMNS };
    struct weir_message message;
    char meta[64];
    int result = weir_loan(sender, &message, sizeof(uint16_t[ROWS][COLUMNS]), WEIR_FOREVER);
    if (result < 0)
        return result;
    expose(message.data, frame);
    message.dtype = "<u2";
    message.shape = shape;
    message.dimension_count = 2;
    message.meta = meta;
    message.meta_bytes = (size_t)snprintf(meta, sizeof(meta), "{\"frame\": %lu}", frame);
    return weir_send(sender, &message, 0, WEIR_FOREVER);
}

int main(int argc, char *argv[])
{
    if (argc < 3) {
        fputs("usage: camera ADDRESS FRAMES [CONF]\n", stderr);
        return 2;
    }
    const struct weir_options options = {
        .size = sizeof(options),
        .role = WEIR_SENDER,
        .stream = "camera",
        .address = argv[1],
        .conf = argv[3],
    };
    unsigned long frames = strtoul(argv[2], NULL, 10);
    weir_handle *sender;

    int result = weir_open(&sender, &options, WEIR_FOREVER);
    for (unsigned long frame = 0; result == WEIR_OK && frame < frames; frame++)
        result = send_frame(sender, frame);
    if (result == WEIR_OK)
        result = weir_end(sender, WEIR_FOREVER);
    if (result < 0)
        fprintf(stderr, "camera: %s\n", weir_last_error()->text);
    weir_close(sender, 1000);
    return result < 0;
}
