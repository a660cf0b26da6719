#include "payload/gpu_input.h"

#include <stdlib.h>

#include "payload/generator.h"
#include "payload/gpu_ring.h"

/* A request goes to the generator, which only cuts its messages, and then to the ring. */
struct gpu_input {
    struct input input;
    struct input *cutter;
    struct gpu_ring ring;
    uint64_t offset;
    void (*done)(struct input_request *request); /* which all requests share */
};

static struct gpu_input *self_of(struct input *input)
{
    return OWNER_OF(input, struct gpu_input, input);
}

static void on_copied(struct gpu_ring *ring, void *argument)
{
    struct gpu_input *self = OWNER_OF(ring, struct gpu_input, ring);
    struct input_request *request = argument;
    if (ring->error.code != 0) {
        self->input.error = ring->error;
        request->bytes = request->count = 0;
        request->is_last = request->has_failed = true;
    }
    request->done = self->done;
    request->done(request);
}

static void on_cut(struct input_request *request)
{
    struct gpu_input *self = self_of(request->input);
    const struct gpu_copy copy = {
        .direction = FROM_GPU, .host = request->data, .pool = request->pool, .bytes = request->bytes
    };
    self->offset += copy.bytes;
    gpu_ring_copy(&self->ring, copy, self->offset - copy.bytes, request);
}

static void gpu_read(struct input *input, struct input_request *request)
{
    struct gpu_input *self = self_of(input);
    self->done = request->done;
    request->done = on_cut;
    request->input = input;
    self->cutter->ops->read(self->cutter, request);
}

static void gpu_seek(struct input *input, uint64_t offset)
{
    struct gpu_input *self = self_of(input);
    self->offset = min_u64(offset, input->total_bytes);
    self->cutter->ops->seek(self->cutter, offset);
}

static void gpu_cancel(struct input *input)
{
    self_of(input)->cutter->ops->cancel(self_of(input)->cutter);
}

static void gpu_destroy(struct input *input)
{
    struct gpu_input *self = self_of(input);
    if (self->cutter != NULL)
        self->cutter->ops->destroy(self->cutter);
    gpu_ring_close(&self->ring);
    free(self);
}

int gpu_input_check(const struct conf *conf, struct error *err)
{
    if (conf_generates(&conf->sender))
        return 0;
    error_format(err, -EINVAL,
                 "only generated data can lie on a GPU; leave this out, or set sender.input to "
                 "\"generate\"");
    return conf_blame(conf, "sender.gpu", err);
}

int gpu_input_open(struct input **out, struct core *core, const struct conf *conf,
                   struct error *err)
{
    static const struct input_ops ops = {
        .read = gpu_read, .seek = gpu_seek, .cancel = gpu_cancel, .destroy = gpu_destroy
    };
    struct gpu_input *self = calloc(1, sizeof(*self));
    if (self == NULL)
        return error_no_memory(err);
    self->ring.on_copied = on_copied;
    if (generator_open_blank(&self->cutter, core, conf, err) < 0 ||
        gpu_ring_open(&self->ring, core, conf, "sender.gpu", err) < 0 ||
        gpu_ring_generate(&self->ring, self->cutter->total_bytes, err) < 0) {
        gpu_destroy(&self->input);
        return error_code(err);
    }
    self->input.ops = &ops;
    self->input.total_bytes = self->cutter->total_bytes;
    self->input.is_repeatable = true;
    text_format(self->input.name, sizeof(self->input.name), "%.200s on GPU %d", self->cutter->name,
                self->ring.gpu->ordinal);
    *out = &self->input;
    return 0;
}
