/* libfabric's providers, and what on this host would hide one or slow it down. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/allocate.h"
#include "host/devices.h"
#include "transport/ofi_loader.h"
#include "weir/doctor/checks.h"

/* An address whose provider is hidden has no transport, so only its text can tell. */
static bool names_ofi(const struct conf *conf)
{
    struct address_list list;
    struct error err;
    if (address_parse_list(&list, conf->broker.address, conf->pipeline.network_protocol, &err) < 0)
        return false;
    for (unsigned i = 0; i < list.count; i++)
        if (strncasecmp(list.items[i].scheme, "ofi", strlen("ofi")) == 0)
            return true;
    return false;
}

static bool has_value(const char *variable, const char *value)
{
    const char *present = getenv(variable);
    return present != NULL && strcmp(present, value) == 0;
}

/* `group` is the driver's name in /proc/devices. */
static void examine_nodes(struct checks *checks, const char *pattern, const char *group)
{
    glob_t found = { 0 };
    glob(pattern, 0, NULL, &found);
    for (char **node = found.gl_pathv; node != NULL && *node != NULL; node++)
        if (access(*node, R_OK | W_OK) == 0)
            checks_add_finding(checks, FINDING_OK, "ofi device", "%s", *node);
        else
            checks_add_finding(checks, FINDING_WARNING, "ofi device",
                               "%s cannot be opened (%s); let this user read and write it, and "
                               "give a unit of your own \"DeviceAllow=char-%s rw\"",
                               *node, strerror(errno), group);
    globfree(&found);
}

static void examine_cache(struct checks *checks)
{
    if (host_has_nodes(SLINGSHOT_NODES) &&
        (has_value("FI_MR_CACHE_MAX_COUNT", "0") || has_value("FI_MR_CACHE_MONITOR", "disabled")))
        checks_add_finding(checks, FINDING_WARNING, "ofi cache",
                           "it is off, so cxi would register memory for each pull; unset "
                           "FI_MR_CACHE_MAX_COUNT and FI_MR_CACHE_MONITOR");
}

static void examine_shared_queues(struct checks *checks)
{
    const struct shared_queues queues = host_rdma_shared_queues();
    if (queues.lacking[0] == '\0')
        return;
    checks_add_finding(
        checks, FINDING_WARNING, "ofi device", "%s has no shared receive queue, so %s",
        queues.lacking,
        has_value("FI_OFI_RXM_USE_SRX", "1")
            ? "ofi+verbs cannot use it; use verbs, or set FI_OFI_RXM_USE_SRX=0"
            : "ofi+verbs on libfabric 1.17 can crash as a connection ends; use verbs");
}

void checks_list_providers(json_t *report, const struct conf *conf)
{
    struct checks *checks = allocate(1, sizeof(*checks));
    struct error err;
    char text[ERROR_TEXT_BYTES];
    checks->findings = json_find(report, "findings");
    if (ofi_loader_describe(text, sizeof(text), &err) < 0)
        text_format(text, sizeof(text), "none, which only an ofi address minds: %.900s", err.text);
    checks_add_finding(checks, FINDING_OK, "ofi providers", "%s", text);
    if (names_ofi(conf)) {
        examine_nodes(checks, SLINGSHOT_NODES, "ucxi");
        examine_nodes(checks, OMNI_PATH_NODES, "hfi1");
        examine_cache(checks);
        examine_shared_queues(checks);
    }
    free(checks);
}
