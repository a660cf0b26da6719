/* The transports that this build has. */
#include <strings.h>

#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "transport/verbs/verbs.h"

static const struct transport *const transports[] = { &verbs_transport, &tcp_transport,
                                                      &shm_transport };

int transport_find(const char *scheme, const struct transport **out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        if (strcasecmp(transports[i]->scheme, scheme) == 0) {
            *out = transports[i];
            return 0;
        }
    }
    error_format(err, -EPROTONOSUPPORT, "there is no transport \"%.100s\"; use one of", scheme);
    for (size_t i = 0; i < COUNT_OF(transports); i++)
        text_append(err->text, sizeof(err->text), "%s %s", i == 0 ? "" : ",",
                    transports[i]->scheme);
    return error_code(err);
}
