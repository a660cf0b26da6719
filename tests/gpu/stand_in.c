#include "gpu/stand_in.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/list.h"

#define X(name, parameters) int name parameters; /* NOLINT(bugprone-macro-parentheses) */
CUDA_CALLS(X)
#undef X

#define PAUSE_US 300
#define CONTEXT_DEPTH 8

enum {
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ILLEGAL_ADDRESS = 700,
    ALREADY_PINNED = 712,
    NOT_PINNED = 713,
};

/* Device memory, or with no `shadow`, pinned memory of the host. */
struct range {
    struct list node;
    uintptr_t start;
    size_t bytes;
    uint8_t *shadow;
    struct cuda_context *context;
    unsigned copy_count; /* that are queued */
    bool is_portable;
    bool has_unpinned_data;
};

struct work {
    struct list node;
    void *to;
    const void *from;
    size_t bytes;
    struct range *ranges[2];
    int fd; /* to wait for, or 0 */
    struct cuda_event *event;
    bool faults;
    uint8_t staged[];
};

struct cuda_stream {
    struct cuda_context *context;
    struct list queue;
    pthread_t thread;
    bool has_thread;
    bool is_capturing;
    bool is_ending;
};

struct cuda_event {
    struct cuda_context *context;
    unsigned record_count; /* that are queued */
    int result;
};

struct cuda_context {
    int result;
    struct cuda_stream default_stream;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic bool is_started;
static struct cuda_context contexts[STAND_IN_GPUS];
static struct list ranges = { &ranges, &ranges };
static _Atomic unsigned held_count;
static _Atomic unsigned unpinned_copies;
static _Thread_local struct cuda_context *stack[CONTEXT_DEPTH + 1];
static _Thread_local unsigned depth;

static void require(bool condition, const char *fault)
{
    if (condition)
        return;
    fprintf(stderr, "the stand-in for CUDA: %s\n", fault);
    abort();
}

static struct cuda_context *current_context(void)
{
    return stack[depth];
}

static int unlock(int result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

/* Takes the lock, whatever it returns. */
static int enter(void)
{
    pthread_mutex_lock(&lock);
    return current_context() == NULL ? INVALID_CONTEXT : current_context()->result;
}

static struct range *find_range(uintptr_t start, size_t bytes, bool is_device)
{
    LIST_EACH(range, &ranges, struct range, node)
        if ((range->shadow != NULL) == is_device && start >= range->start &&
            start + bytes <= range->start + range->bytes)
            return range;
    return NULL;
}

static void do_work(struct cuda_stream *stream, struct work *work)
{
    char byte = 0;
    bool copies = stream->context->result == 0 && work->bytes > 0;
    pthread_mutex_unlock(&lock);
    if (work->fd > 0)
        require(read(work->fd, &byte, 1) >= 0, "a stream's hold cannot be read");
    if (copies) {
        usleep(PAUSE_US);
        memcpy(work->to, work->from, work->bytes);
    }
    pthread_mutex_lock(&lock);
    if (work->faults)
        stream->context->result = ILLEGAL_ADDRESS;
    if (work->event != NULL) {
        work->event->record_count--;
        work->event->result = stream->context->result;
    }
    for (size_t i = 0; i < COUNT_OF(work->ranges); i++)
        if (work->ranges[i] != NULL)
            work->ranges[i]->copy_count--;
    list_remove(&work->node);
    free(work);
    pthread_cond_broadcast(&changed);
}

static void *run_stream(void *argument)
{
    struct cuda_stream *stream = argument;
    pthread_mutex_lock(&lock);
    while (!stream->is_ending || !list_is_empty(&stream->queue)) {
        if (list_is_empty(&stream->queue))
            pthread_cond_wait(&changed, &lock);
        else /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): work is unlinked before it is freed */
            do_work(stream, OWNER_OF(stream->queue.next, struct work, node));
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* 0 and 1 are the legacy default stream, and 2 is the thread's. */
static struct cuda_stream *stream_of(struct cuda_stream *stream)
{
    require((uintptr_t)stream > 2 || current_context() != NULL, "there is no context");
    return (uintptr_t)stream <= 2 ? &current_context()->default_stream : stream;
}

static struct work *add_work(struct cuda_stream *stream, size_t staged_bytes)
{
    struct work *work = calloc(1, sizeof(*work) + staged_bytes);
    stream = stream_of(stream);
    require(work != NULL, "out of memory");
    if (!stream->has_thread)
        require(pthread_create(&stream->thread, NULL, run_stream, stream) == 0, "no thread");
    stream->has_thread = true;
    list_append(&stream->queue, &work->node);
    pthread_cond_broadcast(&changed);
    return work;
}

static void drain(struct cuda_stream *stream)
{
    while (!list_is_empty(&stream_of(stream)->queue))
        pthread_cond_wait(&changed, &lock);
}

int cuInit(unsigned flags)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !is_started && i < STAND_IN_GPUS; i++) {
        contexts[i].default_stream.context = &contexts[i];
        list_init(&contexts[i].default_stream.queue);
    }
    is_started = true;
    return unlock(flags == 0 ? 0 : CUDA_INVALID_VALUE);
}

int cuGetErrorName(int error, const char **name)
{
    *name = error == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
    return *name != NULL ? 0 : CUDA_INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    *count = STAND_IN_GPUS;
    return is_started ? 0 : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ordinal >= 0 && ordinal < STAND_IN_GPUS ? 0 : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char *text, int size, int device)
{
    snprintf(text, (size_t)size, "0000:5%d:00.0", device);
    return 0;
}

int cuDevicePrimaryCtxRetain(struct cuda_context **context, int device)
{
    *context = &contexts[device];
    return is_started ? 0 : NOT_INITIALIZED;
}

int cuCtxPushCurrent_v2(struct cuda_context *context)
{
    require(depth < CONTEXT_DEPTH, "contexts are pushed, and not popped");
    stack[++depth] = context;
    return 0;
}

int cuCtxPopCurrent_v2(struct cuda_context **context)
{
    require(depth > 0, "a context is popped that was not pushed");
    *context = stack[depth--];
    return 0;
}

static void answer(int attribute, void *out, const struct range *range)
{
    if (attribute == CUDA_POINTER_MEMORY_TYPE)
        *(unsigned *)out = range->shadow != NULL ? CUDA_MEMORY_OF_DEVICE : 0;
    else if (attribute == CUDA_POINTER_CONTEXT)
        *(struct cuda_context **)out = range->context;
    else if (attribute == CUDA_POINTER_DEVICE_ORDINAL)
        *(int *)out = range->shadow != NULL ? (int)(range->context - contexts) : -2;
    else
        *(size_t *)out = attribute == CUDA_POINTER_RANGE_START ? range->start : range->bytes;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
int cuPointerGetAttributes(unsigned count, int *attributes, void **answers, uintptr_t address)
{
    static const struct range unknown;
    if (!is_started)
        return NOT_INITIALIZED;
    pthread_mutex_lock(&lock);
    const struct range *range = find_range(address, 1, true);
    for (unsigned i = 0; i < count; i++)
        answer(attributes[i], answers[i], range != NULL ? range : &unknown);
    return unlock(0);
}

static struct range *add_range(const void *start, size_t bytes)
{
    struct range *range = calloc(1, sizeof(*range));
    require(range != NULL, "out of memory");
    *range = (struct range){ .start = (uintptr_t)start, bytes, .context = current_context() };
    list_append(&ranges, &range->node);
    return range;
}

static void *map(size_t bytes, int protection)
{
    void *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "out of memory");
    return memory;
}

int cuMemAlloc_v2(uintptr_t *address, size_t bytes)
{
    int result = enter();
    if (result != 0)
        return unlock(result);
    struct range *range = add_range(map(bytes, PROT_NONE), bytes);
    range->shadow = map(bytes, PROT_READ | PROT_WRITE);
    *address = range->start;
    return unlock(0);
}

static void dump(const struct range *range)
{
    const char *name = getenv("WEIR_TEST_GPU_DUMP");
    char path[256];
    if (name == NULL || range->has_unpinned_data)
        return;
    snprintf(path, sizeof(path), "%s.%d", name, (int)(range->context - contexts));
    FILE *file = fopen(path, "we");
    require(file != NULL && fwrite(range->shadow, range->bytes, 1, file) == 1 && fclose(file) == 0,
            "the dump cannot be written");
}

/* Its addresses are not used again, so that a stale one shows. */
int cuMemFree_v2(uintptr_t address)
{
    int result = enter();
    struct range *range = find_range(address, 1, true);
    if (result == INVALID_CONTEXT || range == NULL || range->start != address)
        return unlock(CUDA_INVALID_VALUE);
    require(range->copy_count == 0, "device memory is freed under a copy");
    dump(range);
    munmap(range->shadow, range->bytes);
    list_remove(&range->node);
    free(range);
    return unlock(result);
}

int cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags)
{
    uintptr_t start = (uintptr_t)memory;
    int result = enter();
    LIST_EACH(range, &ranges, struct range, node)
        if (start < range->start + range->bytes && range->start < start + bytes)
            result = ALREADY_PINNED;
    if (result != 0)
        return unlock(result);
    add_range(memory, bytes)->is_portable = (flags & CUDA_PIN_FOR_ALL_CONTEXTS) != 0;
    held_count++;
    return unlock(0);
}

int cuMemHostUnregister(void *memory)
{
    int result = enter();
    struct range *range = find_range((uintptr_t)memory, 1, false);
    if (result == INVALID_CONTEXT || range == NULL || range->start != (uintptr_t)memory)
        return unlock(NOT_PINNED);
    require(range->copy_count == 0, "memory is unpinned under a copy");
    require(msync(memory, range->bytes, MS_ASYNC) == 0, "memory was unmapped while it was pinned");
    list_remove(&range->node);
    free(range);
    held_count--;
    return unlock(result);
}

static struct range *find_pinned(const void *host, size_t bytes)
{
    struct range *range = find_range((uintptr_t)host, bytes, false);
    return range != NULL && (range->is_portable || range->context == current_context()) ? range
                                                                                        : NULL;
}

/* With the lock. Data that is not pinned is taken at once. */
static int add_copy(struct cuda_stream *stream, uintptr_t address, void *to_host,
                    const void *from_host, size_t bytes)
{
    struct range *device = find_range(address, bytes, true);
    struct range *host = find_pinned(to_host != NULL ? to_host : from_host, bytes);
    if (device == NULL || (from_host == NULL && host == NULL))
        return CUDA_INVALID_VALUE;
    struct work *work = add_work(stream, host == NULL ? bytes : 0);
    uint8_t *shadow = device->shadow + (address - device->start);
    if (host == NULL)
        from_host = memcpy(work->staged, from_host, bytes);
    else
        host->copy_count++;
    device->copy_count++;
    device->has_unpinned_data |= host == NULL;
    work->ranges[0] = device;
    work->ranges[1] = host;
    work->to = to_host != NULL ? to_host : shadow;
    work->from = to_host != NULL ? shadow : from_host;
    work->bytes = bytes;
    return 0;
}

int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t bytes, struct cuda_stream *stream)
{
    int result = enter();
    unpinned_copies += find_pinned(from, bytes) == NULL;
    return unlock(result != 0 ? result : add_copy(stream, to, NULL, from, bytes));
}

int cuMemcpyDtoHAsync_v2(void *to, uintptr_t from, size_t bytes, struct cuda_stream *stream)
{
    int result = enter();
    return unlock(result != 0 ? result : add_copy(stream, from, to, NULL, bytes));
}

int cuStreamCreate(struct cuda_stream **stream, unsigned flags)
{
    int result = enter();
    if (result != 0)
        return unlock(result);
    require((*stream = calloc(1, sizeof(**stream))) != NULL, "out of memory");
    (*stream)->context = current_context();
    list_init(&(*stream)->queue);
    return unlock(0);
}

int cuStreamIsCapturing(struct cuda_stream *stream, int *status)
{
    int result = enter();
    *status = stream_of(stream)->is_capturing;
    return unlock(result);
}

int cuStreamSynchronize(struct cuda_stream *stream)
{
    pthread_mutex_lock(&lock);
    drain(stream);
    return unlock(stream_of(stream)->context->result);
}

int cuStreamDestroy_v2(struct cuda_stream *stream)
{
    pthread_mutex_lock(&lock);
    stream->is_ending = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (stream->has_thread)
        pthread_join(stream->thread, NULL);
    free(stream);
    return 0;
}

int cuEventCreate(struct cuda_event **event, unsigned flags)
{
    int result = enter();
    if (result != 0)
        return unlock(result);
    require((*event = calloc(1, sizeof(**event))) != NULL, "out of memory");
    (*event)->context = current_context();
    held_count++;
    return unlock(0);
}

int cuEventRecord(struct cuda_event *event, struct cuda_stream *stream)
{
    int result = enter();
    if (result != 0 || event->context != stream_of(stream)->context)
        return unlock(result != 0 ? result : CUDA_INVALID_HANDLE);
    add_work(stream, 0)->event = event;
    event->record_count++;
    return unlock(0);
}

int cuEventSynchronize(struct cuda_event *event)
{
    if (enter() == INVALID_CONTEXT)
        return unlock(INVALID_CONTEXT);
    while (event->record_count > 0)
        pthread_cond_wait(&changed, &lock);
    return unlock(event->result);
}

int cuEventDestroy_v2(struct cuda_event *event)
{
    pthread_mutex_lock(&lock);
    require(event->record_count == 0, "an event is destroyed that nobody has waited for");
    free(event);
    held_count--;
    return unlock(0);
}

static void hold(struct cuda_stream *stream, int fd)
{
    pthread_mutex_lock(&lock);
    add_work(stream, 0)->fd = fd;
    pthread_mutex_unlock(&lock);
}

static void write_device(struct cuda_stream *stream, uintptr_t to, const void *data, size_t bytes)
{
    pthread_mutex_lock(&lock);
    require(add_copy(stream, to, NULL, data, bytes) == 0, "that is no device memory");
    pthread_mutex_unlock(&lock);
}

static void read_device(struct cuda_stream *stream, void *data, uintptr_t from, size_t bytes)
{
    pthread_mutex_lock(&lock);
    drain(stream);
    const struct range *range = find_range(from, bytes, true);
    require(range != NULL, "that is no device memory");
    memcpy(data, range->shadow + (from - range->start), bytes);
    pthread_mutex_unlock(&lock);
}

static void fault(struct cuda_stream *stream)
{
    pthread_mutex_lock(&lock);
    add_work(stream, 0)->faults = true;
    pthread_mutex_unlock(&lock);
}

static void mend(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < STAND_IN_GPUS; i++)
        contexts[i].result = 0;
    pthread_mutex_unlock(&lock);
}

static void capture(struct cuda_stream *stream, bool is_capturing)
{
    pthread_mutex_lock(&lock);
    stream->is_capturing = is_capturing;
    pthread_mutex_unlock(&lock);
}

static unsigned count_held(void)
{
    return held_count;
}

static unsigned count_unpinned_copies(void)
{
    return unpinned_copies;
}

const struct stand_in stand_in = { hold,           write_device, read_device, fault,
                                   mend,           capture,      count_held,  count_unpinned_copies,
                                   current_context };
