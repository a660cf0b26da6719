/* The transports that this build has, and the module that it may load. */
#include <dlfcn.h>
#include <libgen.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/path.h"
#include "transport/ofi/module.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "transport/verbs/verbs.h"

static const struct transport *const transports[] = { &verbs_transport, &tcp_transport,
                                                      &shm_transport };

struct transport_hooks transport_hooks;

static const struct ofi_module *ofi;

/* Adds the variable to `missing` if it cannot be set. The user's own value wins. */
static void need_variable(const char *name, const char *value, char missing[ERROR_TEXT_BYTES])
{
    if (getenv(name) == NULL && transport_hooks.set_variable != NULL)
        transport_hooks.set_variable(name, value);
    if (getenv(name) == NULL)
        text_append(missing, ERROR_TEXT_BYTES, " %s=%s", name, value);
}

/* libfabric takes these only from the environment. */
static int need_variables(struct error *err)
{
    static const char *const settings[][2] = {
        /* Or libraries that libfabric pulls in take the process's signals as they load. */
        { "IPATH_NO_BACKTRACE", "1" },
        { "HFI_NO_BACKTRACE", "1" },
        /* An endpoint has one peer. By default, queues for a thousand overflow some devices. */
        { "FI_UNIVERSE_SIZE", "16" },
        /* Each endpoint takes 2048 of these buffers. */
        { "FI_OFI_RXM_BUFFER_SIZE", "2048" },
        { "FI_TCP_MAX_RX_SIZE", "2048" },
        { "FI_OFI_RXM_MSG_RX_SIZE", "512" },
        { "FI_OFI_RXM_RX_SIZE", "256" },
        { "FI_OFI_RXM_TX_SIZE", "256" },
        { "FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000" },
        /* Without these, 1.17's rxm crashes at a close: on tcp in the middle of a read, and on
         * verbs just after a message has come. */
        { "FI_OFI_RXM_ENABLE_PASSTHRU", "1" },
        { "FI_OFI_RXM_USE_SRX", "1" },
    };
    char missing[ERROR_TEXT_BYTES] = "";
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        need_variable(settings[i][0], settings[i][1], missing);
    /* A cache would keep a pool's key valid. But cxi needs one, to register destinations. */
    if (access("/dev/cxi0", F_OK) < 0)
        need_variable("FI_MR_CACHE_MAX_COUNT", "0", missing);
    if (missing[0] == '\0')
        return 0;
    return error_set(err, -EPROTONOSUPPORT,
                     "the ofi transport needs these in the program's environment:%s", missing);
}

/* A shared object that holds this code may have the module in the folder "weir" beside it. */
static bool find_ofi_beside_library(char *path, size_t size)
{
    char self[PATH_MAX];
    Dl_info info;
    struct link_map *object = NULL;
    /* The program itself has an empty name here. */
    if (dladdr1(&ofi, &info, (void **)&object, RTLD_DL_LINKMAP) == 0 || object->l_name[0] == '\0' ||
        realpath(object->l_name, self) == NULL)
        return false;
    return access(text_format(path, size, "%s/weir/ofi.so", dirname(self)), F_OK) == 0;
}

static const char *find_ofi(char *path, size_t size)
{
    char self[PATH_MAX];
    if (find_ofi_beside_library(path, size))
        return path;
    const char *folder = realpath("/proc/self/exe", self) != NULL ? dirname(self) : ".";
    return text_format(path, size, "%s/" WEIR_OFI_MODULE, folder);
}

static int load_ofi(struct error *err)
{
    char path[2 * PATH_MAX];
    void *library = dlopen(find_ofi(path, sizeof(path)), RTLD_NOW);
    const struct ofi_module *module = library != NULL ? dlsym(library, OFI_MODULE_SYMBOL) : NULL;
    if (module == NULL)
        return error_set(err, -EPROTONOSUPPORT,
                         "the ofi transport cannot be loaded (%s); install weir-ofi, or build Weir "
                         "with libfabric",
                         dlerror());
    if (strcmp(module->version, WEIR_VERSION) != 0)
        return error_set(err, -EPROTONOSUPPORT,
                         "weir-ofi is of release %s, and this is %s; install the same of both",
                         module->version, WEIR_VERSION);
    ofi = module;
    return 0;
}

static int need_ofi(struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int status = 0;
    pthread_mutex_lock(&lock);
    if (ofi == NULL && (status = need_variables(err)) == 0)
        status = load_ofi(err);
    pthread_mutex_unlock(&lock);
    return status;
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
