#include "brokerd/queue/pinning.h"

uint64_t pinning_cost(const struct link *link, uint64_t pool_bytes)
{
    return spread_locked_bytes((struct spread){ link->hello.rails, link->hello.channels },
                               link->transport,
                               link->hello.transfer_mode == MODE_RPC_INLINE ? 0 : pool_bytes);
}

void pinning_init(struct pinning *pinning, struct stream_context *stream)
{
    *pinning = (struct pinning){ .stream = stream };
    list_init(&pinning->pins);
}

void pinning_destroy(struct pinning *pinning)
{
    budget_return(pinning->stream->broker->setup.locked, pinning->charged_bytes);
}

void pinning_add(struct pinning *pinning, struct pin *pin, const struct link *link)
{
    *pin = (struct pin){ .link = link };
    list_append(&pinning->pins, &pin->node);
}

void pinning_remove(struct pinning *pinning, struct pin *pin)
{
    list_remove(&pin->node);
    pinning_release(pinning);
}

void pinning_release(struct pinning *pinning)
{
    /* It fails only while a refused link is leaving, and then changes nothing. */
    struct error ignored;
    pinning_update(pinning, pinning->queue_bytes, &ignored);
}

int pinning_update(struct pinning *pinning, uint64_t queue_bytes, struct error *err)
{
    struct budget *locked = pinning->stream->broker->setup.locked;
    uint64_t bytes = 0;
    LIST_EACH(pin, &pinning->pins, struct pin, node)
        bytes += pinning_cost(pin->link, (pin->has_queue_pool ? queue_bytes : 0) + pin->own_bytes);
    pinning->stream->is_over_budget = bytes > locked->limit_bytes;
    if (bytes < pinning->charged_bytes)
        budget_return(locked, pinning->charged_bytes - bytes);
    else if (budget_take(locked, bytes - pinning->charged_bytes, "the stream", err) < 0)
        return error_code(err);
    pinning->charged_bytes = bytes;
    return 0;
}
