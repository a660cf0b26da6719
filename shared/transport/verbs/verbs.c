#include "transport/verbs/internal.h"

const struct transport verbs_transport = {
    .scheme = "verbs",
    .needs_device = true,
    /* The slots, and about this much for the rings of the queue pair. */
    .registers_memory = true,
    .locked_bytes = SLOT_MEMORY_BYTES + 128 * KIB,
    .check = verbs_check,
    .listen = verbs_listen,
    .unlisten = verbs_unlisten,
    .connect = verbs_connect,
    .identify = verbs_identify,
    .accept = verbs_accept,
    .reject = verbs_reject,
    .close = verbs_close,
    .claim = verbs_claim,
    .send = verbs_send,
    .expose = verbs_expose,
    .revoke = verbs_revoke,
    .pull = verbs_pull,
};
