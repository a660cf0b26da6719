/* This file finds the transport that a scheme names. */
#include <string.h>
#include <strings.h>

#include "transport/ofi/module.h"
#include "transport/ofi_loader.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "transport/tls/tls.h"
#include "transport/verbs/verbs.h"

static const struct transport *const transports[] = { &verbs_transport, &tcp_transport,
                                                      &shm_transport, &tls_transport };

struct transport_hooks transport_hooks;

static bool is_ofi(const char *scheme)
{
    return strcspn(scheme, "+") == strlen(OFI_SCHEME) &&
           strncasecmp(scheme, OFI_SCHEME, strlen(OFI_SCHEME)) == 0;
}

const struct group_ops *transport_group_ops(const struct transport *transport)
{
    return is_ofi(transport->scheme) ? ofi_loader_group_ops() : NULL;
}

int transport_find(const char *scheme, const struct transport **out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        if (strcasecmp(transports[i]->scheme, scheme) == 0) {
            *out = transports[i];
            return 0;
        }
    }
    if (is_ofi(scheme))
        return ofi_loader_find(scheme, out, err);
    error_format(err, -EPROTONOSUPPORT, "there is no transport \"%.100s\"; use one of", scheme);
    for (size_t i = 0; i < COUNT_OF(transports); i++)
        text_append(err->text, sizeof(err->text), " %s,", transports[i]->scheme);
    text_append(err->text, sizeof(err->text), " " OFI_SCHEME ", " OFI_SCHEME "+PROVIDER");
    return error_code(err);
}
