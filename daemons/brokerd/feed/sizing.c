#include "brokerd/feed/sizing.h"

/* These bound what tiny messages on hop 1 can cost beside a large batch on hop 2. */
#define GATHERED_MESSAGES_MAX 65536
#define REFERENCES_MAX 1024

/* Where one message is larger than a batch, the pool stays within its bytes, or two messages. */
static uint64_t window_for(struct shape wanted, uint64_t batch_bytes)
{
    return min_u64(wanted.window, max_u64(wanted.window * wanted.batch_bytes / batch_bytes, 2));
}

static struct shape hop2_shape(struct shape cover, struct shape wanted, uint64_t total_bytes)
{
    uint64_t usual_message_bytes = max_u64(cover.batch_bytes / cover.batch_messages, 1);
    uint64_t bytes = max_u64(min_u64(wanted.batch_bytes, total_bytes), cover.message_bytes);
    uint64_t gathered = min_u64(divide_up(bytes, usual_message_bytes), GATHERED_MESSAGES_MAX);
    uint64_t stream_messages = max_u64(divide_up(total_bytes, usual_message_bytes), 1);
    return (struct shape){
        .batch_bytes = bytes,
        .message_bytes = cover.message_bytes,
        .batch_messages = (uint32_t)max_u64(wanted.batch_messages, gathered),
        .window = (uint32_t)min_u64(window_for(wanted, bytes), stream_messages),
    };
}

struct feed_sizing sizing_make(struct shape cover, struct shape wanted, uint64_t total_bytes)
{
    struct feed_sizing sizing = { .shape = hop2_shape(cover, wanted, total_bytes),
                                  .source = SOURCE_LOG };
    sizing.window_bytes =
        min_u64(sizing.shape.window * sizing.shape.batch_bytes, max_u64(total_bytes, 1));
    return sizing;
}

void sizing_add_live(struct feed_sizing *sizing, struct shape hop1, enum batch_source source,
                     uint64_t total_bytes)
{
    sizing->source = source;
    if (source == SOURCE_SENDER) {
        sizing->references_max = hop1.window;
    } else if (source == SOURCE_BUFFER) {
        /* One more than fills the window, since the two hops' batches need not line up. */
        uint64_t batches = min_u64(divide_up(sizing->window_bytes, hop1.batch_bytes) + 1,
                                   divide_up(max_u64(total_bytes, 1), hop1.batch_bytes));
        sizing->references_max = sizing->buffers = (uint32_t)min_u64(batches, REFERENCES_MAX);
    }
}
