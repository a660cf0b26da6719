#include "transport/ofi_loader.h"

#include <dlfcn.h>
#include <libgen.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "host/devices.h"
#include "transport/ofi/module.h"

#define MODULE_FILE "weir/ofi.so"

/*
 * libfabric has no call that sets these. Some choose rxm's protocol, which both ends must share, so
 * a program needs all of them just as a daemon does.
 */
static const char *const variables[][2] = {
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
    /* Without this, 1.17's rxm crashes at a close on tcp, in the middle of a read. */
    { "FI_OFI_RXM_ENABLE_PASSTHRU", "1" },
};

const char *const ofi_job_key_variables[] = { "FI_OPX_UUID", "FI_PSM2_UUID", "FI_PSM3_UUID", NULL };

static const struct ofi_module *ofi;

void ofi_loader_each_variable(void (*visit)(void *context, const char *name, const char *value),
                              void *context)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        visit(context, variables[i][0], variables[i][1]);
    /* Without this, 1.17's rxm can crash at a close on verbs, just after a message has come. But it
     * hides every NIC that has no shared receive queue. */
    const struct shared_queues queues = host_rdma_shared_queues();
    if (queues.any_has || queues.lacking[0] == '\0')
        visit(context, "FI_OFI_RXM_USE_SRX", "1");
    /* A cache would keep a pool's key valid. But cxi needs one, to register destinations. */
    if (!host_has_nodes(SLINGSHOT_NODES)) {
        visit(context, "FI_MR_CACHE_MAX_COUNT", "0");
    } else {
        /* Each endpoint pins several of these, which later releases make 12 MiB. */
        visit(context, "FI_CXI_OFLOW_BUF_SIZE", "2097152");
        visit(context, "FI_CXI_REQ_BUF_SIZE", "2097152");
    }
    /* This is opx's own default outside a job. Inside one it would take the job's number. */
    if (host_has_nodes(OMNI_PATH_NODES))
        visit(context, "FI_OPX_UUID", "00112233445566778899aabbccddeeff");
}

/* Adds the variable to the text `missing` if it cannot be set. */
static void need_variable(void *missing, const char *name, const char *value)
{
    if (getenv(name) == NULL && transport_hooks.set_variable != NULL)
        transport_hooks.set_variable(name, value);
    if (getenv(name) == NULL)
        text_append(missing, ERROR_TEXT_BYTES, " %s=%s", name, value);
}

static int need_variables(struct error *err)
{
    char missing[ERROR_TEXT_BYTES] = "";
    ofi_loader_each_variable(need_variable, missing);
    if (missing[0] == '\0')
        return 0;
    return error_set(err, -EPROTONOSUPPORT,
                     "libfabric takes its settings only from the environment; start the program as "
                     "\"env $(weir conf --ofi-env) PROGRAM\", which adds%s",
                     missing);
}

/*
 * The module lies in the folder of libraries. That is the folder of the shared object that holds
 * this code, or in a program, a known way from the program's.
 */
static int find_module(char path[PATH_MAX], struct error *err)
{
    char own[PATH_MAX];
    struct link_map *object = NULL;
    Dl_info ignored;
    if (dladdr1(variables, &ignored, (void **)&object, RTLD_DL_LINKMAP) != 0 &&
        object->l_name[0] != '\0' && dlinfo(object, RTLD_DI_ORIGIN, own) == 0)
        return path_format(path, err, "%s/" MODULE_FILE, own);
    if (realpath("/proc/self/exe", own) == NULL)
        return error_set(err, -EPROTONOSUPPORT, "the ofi transport cannot be found without /proc");
    return path_format(path, err, "%s/" WEIR_LIBRARY_DIR "/" MODULE_FILE, dirname(own));
}

static int load(struct error *err)
{
    char path[PATH_MAX];
    if (need_variables(err) < 0 || find_module(path, err) < 0)
        return error_code(err);
    void *library = dlopen(path, RTLD_NOW);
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

static int load_once(struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int status = ofi == NULL ? load(err) : 0;
    pthread_mutex_unlock(&lock);
    return status;
}

int ofi_loader_find(const char *scheme, const struct transport **out, struct error *err)
{
    return load_once(err) < 0 ? error_code(err) : ofi->find(scheme, out, err);
}

int ofi_loader_describe(char *out, size_t size, struct error *err)
{
    if (load_once(err) < 0)
        return error_code(err);
    ofi->describe(out, size);
    return 0;
}

const struct group_ops *ofi_loader_group_ops(void)
{
    return ofi->group_ops;
}
