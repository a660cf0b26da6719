#include "gpu/copy.h"

static int blame(const struct gpu_copy *copy, struct error *err)
{
    return error_prefix(err, "GPU %d", copy->gpu->ordinal);
}

/* A copy that is captured into a graph would run at some later time, or many times. */
static int check_stream(const struct gpu_copy *copy, struct error *err)
{
    int capture = 0;
    if (cuda_check(cuda.cuStreamIsCapturing(copy->stream, &capture), "use the CUDA stream", err) <
        0)
        return error_code(err);
    if (capture != 0)
        return error_set(err, -EINVAL,
                         "the CUDA stream is being captured into a graph; call after the capture");
    return 0;
}

static int record(struct gpu_copy *copy, struct error *err)
{
    int result = cuda.cuEventRecord(copy->event, copy->stream);
    if (result == 0)
        return 0;
    /* With no event, this is the only way to know that the memory is free. */
    cuda.cuStreamSynchronize(copy->stream);
    if (result == CUDA_INVALID_HANDLE)
        return error_set(
            err, -EINVAL,
            "the CUDA stream is not of this GPU, which has the memory; give one that is");
    return cuda_check(result, "record an event", err);
}

static int enqueue(struct gpu_copy *copy, struct error *err)
{
    if (check_stream(copy, err) < 0 ||
        cuda_check(cuda.cuEventCreate(&copy->event, CUDA_EVENT_SLEEPS | CUDA_EVENT_UNTIMED),
                   "make an event", err) < 0)
        return error_code(err);
    int result =
        copy->direction == TO_GPU
            ? cuda.cuMemcpyHtoDAsync_v2(copy->device, copy->host, copy->bytes, copy->stream)
            : cuda.cuMemcpyDtoHAsync_v2(copy->host, copy->device, copy->bytes, copy->stream);
    if (cuda_check(result, "start a copy", err) == 0 && record(copy, err) == 0)
        return 0;
    cuda.cuEventDestroy_v2(copy->event);
    return error_code(err);
}

int gpu_copy_start(struct gpu_copy *copy, struct error *err)
{
    if ((copy->pool != NULL && gpu_pin(copy->gpu, copy->pool, err) < 0) ||
        gpu_enter(copy->gpu, err) < 0)
        return blame(copy, err);
    int status = enqueue(copy, err);
    gpu_leave();
    return status < 0 ? blame(copy, err) : 0;
}

int gpu_copy_finish(struct gpu_copy *copy, struct error *err)
{
    int status = gpu_enter(copy->gpu, err);
    if (status == 0) {
        status = cuda_check(cuda.cuEventSynchronize(copy->event), "finish a copy", err);
        cuda.cuEventDestroy_v2(copy->event);
        gpu_leave();
    }
    if (status == 0)
        return 0;
    err->code = -ERROR_REFUSED;
    return blame(copy, err);
}
