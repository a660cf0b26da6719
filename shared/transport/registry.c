/* The transports that this build has, and the module that it may load. */
#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/path.h"
#include "transport/ofi/module.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "transport/verbs/verbs.h"

static const struct transport *const transports[] = { &verbs_transport, &tcp_transport,
                                                      &shm_transport };

static const struct ofi_module *ofi;
static struct error ofi_failure;

static void load_ofi(void)
{
    char self[PATH_MAX] = "";
    char path[2 * PATH_MAX];
    /* Or libraries that libfabric pulls in take the process's signals as they load. */
    setenv("IPATH_NO_BACKTRACE", "1", false);
    setenv("HFI_NO_BACKTRACE", "1", false);
    const char *folder = realpath("/proc/self/exe", self) != NULL ? dirname(self) : ".";
    void *library =
        dlopen(text_format(path, sizeof(path), "%s/" WEIR_OFI_MODULE, folder), RTLD_NOW);
    ofi = library != NULL ? dlsym(library, OFI_MODULE_SYMBOL) : NULL;
    if (ofi == NULL)
        error_format(&ofi_failure, -EPROTONOSUPPORT,
                     "the ofi transport cannot be loaded (%s); install weir-ofi, or build Weir "
                     "with libfabric",
                     dlerror());
    else if (strcmp(ofi->version, WEIR_VERSION) != 0)
        error_format(&ofi_failure, -EPROTONOSUPPORT,
                     "weir-ofi is of release %s, and this is %s; install the same of both",
                     ofi->version, WEIR_VERSION);
}

static int need_ofi(struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_ofi);
    if (ofi_failure.code != 0)
        *err = ofi_failure;
    return ofi_failure.code;
}

int transport_describe_providers(char *out, size_t size, struct error *err)
{
    if (need_ofi(err) < 0)
        return error_code(err);
    ofi->describe(out, size);
    return 0;
}

int transport_find(const char *scheme, const struct transport **out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        if (strcasecmp(transports[i]->scheme, scheme) == 0) {
            *out = transports[i];
            return 0;
        }
    }
    if (strcspn(scheme, "+") == strlen(OFI_SCHEME) &&
        strncasecmp(scheme, OFI_SCHEME, strlen(OFI_SCHEME)) == 0)
        return need_ofi(err) < 0 ? error_code(err) : ofi->find(scheme, out, err);
    error_format(err, -EPROTONOSUPPORT, "there is no transport \"%.100s\"; use one of", scheme);
    for (size_t i = 0; i < COUNT_OF(transports); i++)
        text_append(err->text, sizeof(err->text), " %s,", transports[i]->scheme);
    text_append(err->text, sizeof(err->text), " " OFI_SCHEME ", " OFI_SCHEME "+PROVIDER");
    return error_code(err);
}
