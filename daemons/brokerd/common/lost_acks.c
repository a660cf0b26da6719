#include "brokerd/common/lost_acks.h"

void lost_acks_note(struct lost_acks *table, const struct lost_ack *entry)
{
    pthread_mutex_lock(&table->lock);
    table->items[table->count++ % LOST_ACKS_MAX] = *entry;
    pthread_mutex_unlock(&table->lock);
}

bool lost_acks_take(struct lost_acks *table, const struct hello *hello,
                    struct counted_offsets *counted)
{
    bool is_found = false;
    pthread_mutex_lock(&table->lock);
    for (uint64_t i = 0; i < min_u64(table->count, LOST_ACKS_MAX) && !is_found; i++) {
        struct lost_ack *entry = &table->items[i];
        is_found =
            id_equal(entry->instance, hello->instance) && id_equal(entry->stream, hello->stream_id);
        if (is_found) {
            *counted = entry->counted;
            *entry = (struct lost_ack){ 0 };
        }
    }
    pthread_mutex_unlock(&table->lock);
    return is_found;
}
