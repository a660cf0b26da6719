#include "gpu/gpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t pinning = PTHREAD_MUTEX_INITIALIZER;
static struct gpu gpus[GPUS_MAX];

int gpu_enter(const struct gpu *gpu, struct error *err)
{
    return cuda_check(cuda.cuCtxPushCurrent_v2(gpu->context), "use the GPU's context", err);
}

void gpu_leave(void)
{
    struct cuda_context *context = NULL;
    cuda.cuCtxPopCurrent_v2(&context);
}

/* This fails once the driver has shut down, or the context has failed, which unpins all anyway. */
static void unpin(const struct pinner *pinner, void *base)
{
    if (gpu_enter(OWNER_OF(pinner, struct gpu, pinner), &(struct error){ 0 }) < 0)
        return;
    cuda.cuMemHostUnregister(base);
    gpu_leave();
}

static int pin(const struct gpu *gpu, struct region *region, struct error *err)
{
    if (gpu_enter(gpu, err) < 0)
        return error_code(err);
    int result = cuda.cuMemHostRegister_v2(region->base, region->bytes, CUDA_PIN_FOR_ALL_CONTEXTS);
    gpu_leave();
    if (cuda_check(result, "pin it for the GPU", err) < 0)
        return error_prefix(err, "a pool of %s", format_size(region->bytes).text);
    region->pinner = &gpu->pinner;
    return 0;
}

int gpu_pin(const struct gpu *gpu, const struct region *region, struct error *err)
{
    pthread_mutex_lock(&pinning);
    int status = region->pinner == NULL ? pin(gpu, (struct region *)region, err) : 0;
    pthread_mutex_unlock(&pinning);
    return status;
}

static int open_once(int ordinal, struct error *err)
{
    struct gpu gpu = { .ordinal = ordinal, .pinner.unpin = unpin };
    int count = 0;
    int device = 0;
    if (ordinal >= 0 && ordinal < GPUS_MAX && gpus[ordinal].context != NULL)
        return 0;
    if (cuda_load(err) < 0 || cuda_check(cuda.cuDeviceGetCount(&count), "count the GPUs", err) < 0)
        return error_code(err);
    if (ordinal < 0 || ordinal >= count || ordinal >= GPUS_MAX)
        return error_set(err, -ENODEV,
                         "there is no GPU %d; this process sees %d, which are numbered from 0",
                         ordinal, count);
    if (cuda_check(cuda.cuDeviceGet(&device, ordinal), "find it", err) < 0 ||
        cuda_check(cuda.cuDeviceGetPCIBusId(gpu.pci_address, sizeof(gpu.pci_address), device),
                   "read its PCI address", err) < 0 ||
        cuda_check(cuda.cuDevicePrimaryCtxRetain(&gpu.context, device), "open it", err) < 0)
        return error_prefix(err, "GPU %d", ordinal);
    gpus[ordinal] = gpu;
    return 0;
}

int gpu_open(const struct gpu **out, int ordinal, struct error *err)
{
    pthread_mutex_lock(&opening);
    int status = open_once(ordinal, err);
    pthread_mutex_unlock(&opening);
    *out = status == 0 ? &gpus[ordinal] : NULL;
    return status;
}

int gpu_read_key(int *ordinal, const struct conf *conf, const char *key, struct error *err)
{
    const char *text = conf_text(conf, key);
    *ordinal = text[0] != '\0' ? (int)strtol(text, NULL, 10) : NO_GPU;
    if (strchr(text, ',') == NULL)
        return 0;
    error_format(err, -EINVAL,
                 "a stream has one GPU, and only weir run deals out a list; give one");
    return conf_blame(conf, key, err);
}

int gpu_open_key(const struct gpu **out, const struct conf *conf, const char *key,
                 struct error *err)
{
    int ordinal = NO_GPU;
    *out = NULL;
    if (gpu_read_key(&ordinal, conf, key, err) < 0)
        return error_code(err);
    return ordinal == NO_GPU || gpu_open(out, ordinal, err) == 0 ? 0 : conf_blame(conf, key, err);
}

/* A driver that has not been started fails the query, and can have given out no memory. */
int gpu_find_owner(const struct gpu **out, const void *memory, uint64_t bytes, struct error *err)
{
    int attributes[] = { CUDA_POINTER_MEMORY_TYPE, CUDA_POINTER_DEVICE_ORDINAL,
                         CUDA_POINTER_CONTEXT, CUDA_POINTER_RANGE_START, CUDA_POINTER_RANGE_SIZE };
    unsigned type = 0;
    int ordinal = 0;
    struct cuda_context *context = NULL; /* stays so for memory from a pool */
    uintptr_t start = 0;
    size_t size = 0;
    void *answers[] = { &type, &ordinal, (void *)&context, &start, &size };
    uintptr_t address = (uintptr_t)memory;
    *out = NULL;
    if (!cuda_is_loaded() ||
        cuda.cuPointerGetAttributes(COUNT_OF(attributes), attributes, answers, address) != 0 ||
        type != CUDA_MEMORY_OF_DEVICE)
        return 0;
    if (size > 0 && !range_fits(address - start, bytes, size))
        return error_set(err, -EINVAL,
                         "%" PRIu64 " bytes reach past the end of that allocation on GPU %d, which "
                         "has %zu from there",
                         bytes, ordinal, size - (address - start));
    if (gpu_open(out, ordinal, err) < 0)
        return error_code(err);
    if (context != NULL && context != (*out)->context)
        return error_set(err, -EINVAL,
                         "that memory is of a context that the program has made; allocate it in "
                         "the GPU's primary context, as CUDA's runtime does");
    return 0;
}
