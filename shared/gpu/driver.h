/*
 * The calls of CUDA's driver that Weir makes. They are looked up in libcuda.so.1 when first needed,
 * so nothing of CUDA is needed to build. Each goes by the symbol of its present version, in which a
 * NULL stream is the legacy default stream, and each returns 0 or the number of an error.
 */
#pragma once

#include "base/error.h"

#define CUDA_LIBRARY_FILE "libcuda.so.1"

struct cuda_context;
struct cuda_stream;
struct cuda_event;

enum {
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_INVALID_HANDLE = 400,
};

enum {
    CUDA_POINTER_CONTEXT = 1,
    CUDA_POINTER_MEMORY_TYPE = 2,
    CUDA_POINTER_DEVICE_ORDINAL = 9,
    CUDA_POINTER_RANGE_START = 11,
    CUDA_POINTER_RANGE_SIZE = 12,
};

#define CUDA_MEMORY_OF_DEVICE 2U
#define CUDA_PIN_FOR_ALL_CONTEXTS 1U
#define CUDA_STREAM_NON_BLOCKING 1U
#define CUDA_EVENT_SLEEPS 1U /* a wait for it does not spin */
#define CUDA_EVENT_UNTIMED 2U

/* clang-format off */
#define CUDA_CALLS(X)                                                                              \
    X(cuInit, (unsigned flags))                                                                    \
    X(cuGetErrorName, (int error, const char **name))                                              \
    X(cuDeviceGetCount, (int *count))                                                              \
    X(cuDeviceGet, (int *device, int ordinal))                                                     \
    X(cuDeviceGetPCIBusId, (char *text, int size, int device))                                     \
    X(cuDevicePrimaryCtxRetain, (struct cuda_context **context, int device))                       \
    X(cuCtxPushCurrent_v2, (struct cuda_context *context))                                         \
    X(cuCtxPopCurrent_v2, (struct cuda_context **context))                                         \
    X(cuPointerGetAttributes, (unsigned count, int *attributes, void **answers, uintptr_t address))\
    X(cuMemAlloc_v2, (uintptr_t *address, size_t bytes))                                           \
    X(cuMemFree_v2, (uintptr_t address))                                                           \
    X(cuMemHostRegister_v2, (void *memory, size_t bytes, unsigned flags))                          \
    X(cuMemHostUnregister, (void *memory))                                                         \
    X(cuMemcpyHtoDAsync_v2, (uintptr_t to, const void *from, size_t bytes,                         \
                             struct cuda_stream *stream))                                          \
    X(cuMemcpyDtoHAsync_v2, (void *to, uintptr_t from, size_t bytes, struct cuda_stream *stream))  \
    X(cuStreamCreate, (struct cuda_stream **stream, unsigned flags))                               \
    X(cuStreamIsCapturing, (struct cuda_stream *stream, int *status))                              \
    X(cuStreamSynchronize, (struct cuda_stream *stream))                                           \
    X(cuStreamDestroy_v2, (struct cuda_stream *stream))                                            \
    X(cuEventCreate, (struct cuda_event **event, unsigned flags))                                  \
    X(cuEventRecord, (struct cuda_event *event, struct cuda_stream *stream))                       \
    X(cuEventSynchronize, (struct cuda_event *event))                                              \
    X(cuEventDestroy_v2, (struct cuda_event *event))
/* clang-format on */

struct cuda {
#define X(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    CUDA_CALLS(X)
#undef X
};

/* Good once either call below has succeeded. */
extern struct cuda cuda;

/* Loads the driver, and starts it. */
int cuda_load(struct error *err);
/* Takes the driver only if the process has loaded it, as any has that holds memory of a GPU. */
bool cuda_is_loaded(void);

/* Turns a call's result into 0, or an error that reads "cannot ...: CUDA_ERROR_...". */
int cuda_check(int result, const char *action, struct error *err);
