#include "cluster/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define LIBRARY_FILE "libcurl.so.4"

struct libcurl libcurl;

static const struct {
    const char *name;
    void *slot;
} functions[] = {
#define X(name) { "curl_" #name, (void *)&libcurl.name },
    LIBCURL_FUNCTIONS(X)
#undef X
};

static int fill_table(struct error *err)
{
    void *library = dlopen(LIBRARY_FILE, RTLD_NOW);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *function = library != NULL ? dlsym(library, functions[i].name) : NULL;
        if (function == NULL)
            return error_set(err, -EPROTONOSUPPORT,
                             "etcd is reached with libcurl, which cannot be loaded (%s); "
                             "install " LIBRARY_FILE " of release 7.68 or later",
                             dlerror());
        memcpy(functions[i].slot, (void *)&function, sizeof(function));
    }
    CURLcode code = libcurl.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return error_set(err, -EIO, "libcurl cannot start: %s", libcurl.easy_strerror(code));
    return 0;
}

int libcurl_load(struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;
    pthread_mutex_lock(&lock);
    int status = is_loaded ? 0 : fill_table(err);
    is_loaded = status == 0;
    pthread_mutex_unlock(&lock);
    return status;
}
