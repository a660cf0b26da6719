#include "transport/libssl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define LIBRARY_FILE "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)

struct libssl libssl;

static const struct {
    const char *name;
    void *slot;
} functions[] = {
#define X(name) { #name, (void *)&libssl.name },
    LIBSSL_FUNCTIONS(X)
#undef X
};

static bool fill_table(void)
{
    void *library = dlopen(LIBRARY_FILE, RTLD_NOW);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *function = library != NULL ? dlsym(library, functions[i].name) : NULL;
        if (function == NULL)
            return false;
        memcpy(functions[i].slot, (void *)&function, sizeof(function));
    }
    return true;
}

int libssl_load(struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;
    pthread_mutex_lock(&lock);
    bool is_there = is_loaded = is_loaded || fill_table();
    pthread_mutex_unlock(&lock);
    if (is_there)
        return 0;
    return error_set(err, -EPROTONOSUPPORT,
                     "TLS cannot be loaded (%s); install OpenSSL's " LIBRARY_FILE, dlerror());
}
