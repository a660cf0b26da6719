#include "gpu/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

struct cuda cuda;

static const struct {
    const char *name;
    void *slot;
} calls[] = {
#define X(name, parameters) { #name, (void *)&cuda.name },
    CUDA_CALLS(X)
#undef X
};

static bool fill_table(int flags)
{
    void *library = dlopen(CUDA_LIBRARY_FILE, RTLD_NOW | flags);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *call = library != NULL ? dlsym(library, calls[i].name) : NULL;
        if (call == NULL)
            return false;
        memcpy(calls[i].slot, (void *)&call, sizeof(call));
    }
    return true;
}

static bool take_driver(int flags)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool is_taken;
    if (is_taken)
        return true;
    pthread_mutex_lock(&lock);
    is_taken = is_taken || fill_table(flags);
    pthread_mutex_unlock(&lock);
    return is_taken;
}

bool cuda_is_loaded(void)
{
    return take_driver(RTLD_NOLOAD);
}

int cuda_load(struct error *err)
{
    if (!take_driver(0))
        return error_set(err, -ENODEV,
                         "CUDA cannot be loaded (%s); install NVIDIA's driver, and in a container, "
                         "give that the GPU",
                         dlerror());
    if (cuda_check(cuda.cuInit(0), "start CUDA", err) == 0)
        return 0;
    text_append(err->text, sizeof(err->text), "; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return err->code = -ENODEV;
}

int cuda_check(int result, const char *action, struct error *err)
{
    const char *name = NULL;
    if (result == 0)
        return 0;
    int code = result == CUDA_OUT_OF_MEMORY                                    ? -ENOMEM
               : result == CUDA_INVALID_VALUE || result == CUDA_INVALID_HANDLE ? -EINVAL
                                                                               : -ERROR_REFUSED;
    if (cuda.cuGetErrorName(result, &name) != 0)
        return error_set(err, code, "cannot %s: CUDA's error %d", action, result);
    return error_set(err, code, "cannot %s: %s", action, name);
}
