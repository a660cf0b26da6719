#include "embedded/allocations.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define LIVE_MAX 4096

static struct {
    pthread_mutex_t lock;
    bool is_on;
    bool is_lasting;
    uint64_t left; /* before the first refusal */
    uint64_t refused;
    const void *live[LIVE_MAX];
    size_t live_count;
} state = { .lock = PTHREAD_MUTEX_INITIALIZER };

void allocations_start(uint64_t first, bool is_lasting)
{
    json_set_alloc_funcs(malloc, free);
    pthread_mutex_lock(&state.lock);
    state.is_on = true;
    state.is_lasting = is_lasting;
    state.left = first;
    state.refused = state.live_count = 0;
    pthread_mutex_unlock(&state.lock);
}

struct allocations allocations_stop(void)
{
    pthread_mutex_lock(&state.lock);
    const struct allocations result = { state.refused, state.live_count };
    state.is_on = false;
    pthread_mutex_unlock(&state.lock);
    return result;
}

static bool refuses(void)
{
    pthread_mutex_lock(&state.lock);
    bool is_refused = state.is_on && state.left == 0 && (state.refused == 0 || state.is_lasting);
    state.left -= state.left > 0;
    state.refused += is_refused;
    pthread_mutex_unlock(&state.lock);
    if (is_refused)
        errno = ENOMEM;
    return is_refused;
}

static void *remember(void *memory)
{
    pthread_mutex_lock(&state.lock);
    ASSERT(state.live_count < LIVE_MAX);
    if (state.is_on && memory != NULL)
        state.live[state.live_count++] = memory;
    pthread_mutex_unlock(&state.lock);
    return memory;
}

static void forget(const void *memory)
{
    pthread_mutex_lock(&state.lock);
    for (size_t i = 0; i < state.live_count; i++)
        if (state.live[i] == memory)
            state.live[i] = state.live[--state.live_count];
    pthread_mutex_unlock(&state.lock);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAPS(name) __typeof__(name) __real_##name, __wrap_##name

WRAPS(malloc);
WRAPS(calloc);
WRAPS(realloc);
WRAPS(reallocarray);
WRAPS(strdup);
WRAPS(strndup);
WRAPS(free);
WRAPS(HMAC);

void *allocations_bypass(void *memory, size_t bytes)
{
    return __real_realloc(memory, bytes);
}

void *__wrap_malloc(size_t bytes)
{
    return refuses() ? NULL : remember(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return refuses() ? NULL : remember(__real_calloc(count, size));
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size)
{
    if (refuses())
        return NULL;
    forget(memory);
    return remember(__real_reallocarray(memory, count, size));
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    return __wrap_reallocarray(memory, 1, bytes);
}

char *__wrap_strdup(const char *text)
{
    return refuses() ? NULL : remember(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t bytes)
{
    return refuses() ? NULL : remember(__real_strndup(text, bytes));
}

void __wrap_free(void *memory)
{
    forget(memory);
    __real_free(memory);
}

/* OpenSSL allocates for each call. */
unsigned char *__wrap_HMAC(const EVP_MD *digest, const void *key, int key_bytes,
                           const unsigned char *data, size_t bytes, unsigned char *out,
                           unsigned *out_bytes)
{
    return refuses() ? NULL : __real_HMAC(digest, key, key_bytes, data, bytes, out, out_bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
