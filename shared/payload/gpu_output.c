#include "payload/gpu_output.h"

#include <stdlib.h>
#include <string.h>

#include "payload/gpu_ring.h"

struct gpu_output {
    struct output output;
    struct gpu_ring ring;
};

static struct gpu_output *self_of(struct output *output)
{
    return OWNER_OF(output, struct gpu_output, output);
}

static void on_copied(struct gpu_ring *ring, void *argument)
{
    struct output_request *request = argument;
    request->error = ring->error.code != 0 ? &ring->error : NULL;
    request->done(request);
}

/* A request without a batch goes the same way, so that it keeps its place. */
static void gpu_write(struct output *output, struct output_request *request)
{
    const struct batch *batch = request->batch;
    struct gpu_copy copy = { .direction = TO_GPU };
    if (batch != NULL) {
        copy.host = extent_data(batch->extents);
        copy.pool = batch->extents[0].buffer->region;
        copy.bytes = batch->bytes;
    }
    gpu_ring_copy(&self_of(output)->ring, copy, batch != NULL ? batch->mark.offset : 0, request);
}

static void gpu_flush(struct output *output, struct output_request *request)
{
    request->done(request);
}

/* A copy cannot be taken back, and is soon over. */
static void gpu_cancel(struct output *output)
{
}

static void gpu_destroy(struct output *output)
{
    gpu_ring_close(&self_of(output)->ring);
    free(self_of(output));
}

int gpu_output_check(const struct conf *conf, struct error *err)
{
    if (strcmp(conf->receiver.output, "discard") == 0)
        return 0;
    error_format(err, -EINVAL,
                 "data that goes to a GPU is written nowhere else; leave this out, or set "
                 "receiver.output to \"discard\"");
    return conf_blame(conf, "receiver.gpu", err);
}

int gpu_output_open(struct output **out, struct core *core, const struct conf *conf,
                    struct error *err)
{
    static const struct output_ops ops = {
        .write = gpu_write, .flush = gpu_flush, .cancel = gpu_cancel, .destroy = gpu_destroy
    };
    struct gpu_output *self = calloc(1, sizeof(*self));
    if (self == NULL)
        return error_no_memory(err);
    self->ring.on_copied = on_copied;
    if (gpu_ring_open(&self->ring, core, conf, "receiver.gpu", err) < 0) {
        gpu_destroy(&self->output);
        return error_code(err);
    }
    self->output.ops = &ops;
    text_format(self->output.name, sizeof(self->output.name), "to the memory of GPU %d",
                self->ring.gpu->ordinal);
    *out = &self->output;
    return 0;
}
