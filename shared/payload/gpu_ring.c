#include "payload/gpu_ring.h"

#include <stdlib.h>

#include "payload/generator.h"
#include "reactor/workers.h"

/* A batch's copy, in a piece for each time that it goes round the ring. */
struct transfer {
    struct job job;
    struct gpu_ring *ring;
    void *request;
    struct error error;
    uint64_t count;
    struct gpu_copy pieces[];
};

int gpu_ring_open(struct gpu_ring *ring, struct core *core, const struct conf *conf,
                  const char *key, struct error *err)
{
    if (gpu_open_key(&ring->gpu, conf, key, err) < 0 || gpu_enter(ring->gpu, err) < 0)
        return error_code(err);
    int status = cuda_check(cuda.cuMemAlloc_v2(&ring->base, GPU_RING_BYTES),
                            "allocate memory on the GPU", err);
    if (status == 0)
        status = cuda_check(cuda.cuStreamCreate(&ring->stream, CUDA_STREAM_NON_BLOCKING),
                            "make a CUDA stream", err);
    gpu_leave();
    if (status < 0)
        return conf_blame(conf, key, err);
    return workers_create(&ring->worker, core, 1, WORKERS_FINISH, err);
}

void gpu_ring_close(struct gpu_ring *ring)
{
    if (ring->worker != NULL)
        workers_destroy(ring->worker);
    if (ring->base == 0 || gpu_enter(ring->gpu, &ring->error) < 0)
        return;
    if (ring->stream != NULL)
        cuda.cuStreamDestroy_v2(ring->stream);
    cuda.cuMemFree_v2(ring->base);
    gpu_leave();
}

int gpu_ring_generate(struct gpu_ring *ring, uint64_t bytes, struct error *err)
{
    struct gpu_copy copy = { ring->gpu, ring->stream, TO_GPU, ring->base,
                             .bytes = min_u64(bytes, GPU_RING_BYTES) };
    if (copy.bytes == 0)
        return 0;
    if ((copy.host = malloc(copy.bytes)) == NULL)
        return error_no_memory(err);
    generator_fill(copy.host, 0, copy.bytes);
    int status = gpu_copy_start(&copy, err) == 0 ? gpu_copy_finish(&copy, err) : error_code(err);
    free(copy.host);
    return status;
}

static void await_pieces(struct job *job)
{
    struct transfer *transfer = OWNER_OF(job, struct transfer, job);
    for (uint64_t i = 0; i < transfer->count; i++)
        gpu_copy_finish(&transfer->pieces[i], &transfer->error);
}

static void on_awaited(struct job *job)
{
    struct transfer *transfer = OWNER_OF(job, struct transfer, job);
    struct gpu_ring *ring = transfer->ring;
    void *request = transfer->request;
    if (ring->error.code == 0 && transfer->error.code != 0)
        ring->error = transfer->error;
    free(transfer);
    ring->on_copied(ring, request);
}

static void start_pieces(struct transfer *transfer, struct gpu_copy whole, uint64_t offset)
{
    const struct gpu_ring *ring = transfer->ring;
    for (uint64_t done = 0; done < whole.bytes; transfer->count++) {
        struct gpu_copy *piece = &transfer->pieces[transfer->count];
        uint64_t at = (offset + done) % GPU_RING_BYTES;
        *piece = whole;
        piece->gpu = ring->gpu;
        piece->stream = ring->stream;
        piece->device = ring->base + at;
        piece->host += done;
        piece->bytes = min_u64(whole.bytes - done, GPU_RING_BYTES - at);
        if (gpu_copy_start(piece, &transfer->error) < 0)
            return;
        done += piece->bytes;
    }
}

void gpu_ring_copy(struct gpu_ring *ring, struct gpu_copy copy, uint64_t offset, void *request)
{
    uint64_t count = copy.bytes / GPU_RING_BYTES + 2;
    struct transfer *transfer = calloc(1, sizeof(*transfer) + count * sizeof(copy));
    if (transfer == NULL) {
        /* Those ahead of it then count as failed too, so the order does not matter. */
        error_format(&ring->error, -ENOMEM, NO_MEMORY_TEXT);
        ring->on_copied(ring, request);
        return;
    }
    transfer->job = (struct job){ .work = await_pieces, .done = on_awaited };
    transfer->ring = ring;
    transfer->request = request;
    if (ring->error.code == 0)
        start_pieces(transfer, copy, offset);
    workers_submit(ring->worker, &transfer->job);
}
