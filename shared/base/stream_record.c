#include "base/stream_record.h"

#include <string.h>

bool stream_record_equal(const struct stream_record *a, const struct stream_record *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

bool stream_record_is_valid(const struct stream_record *record)
{
    if (record->version == 0)
        return stream_record_equal(record, &(struct stream_record){ 0 });
    if (record->count > REPLICAS_MAX || record->in_sync >> record->count != 0 ||
        record->version > INT64_MAX || record->epoch == 0 || record->epoch > UINT32_MAX ||
        record->epoch_version > record->version || record->first_version > record->epoch_version ||
        record->forced_epoch > record->epoch || record->is_stored > 1 ||
        record->is_deleted != (record->count == 0) ||
        (record->count > 0 && !stream_record_is_in_sync(record, 0)))
        return false;
    for (int i = 0; i < REPLICAS_MAX; i++)
        if (i < record->count ? stream_record_find(record, record->replicas[i]) != i
                              : record->replicas[i] != 0)
            return false;
    return true;
}

bool stream_record_follows(const struct stream_record *newer, const struct stream_record *older)
{
    if (older->version == 0)
        return true;
    if (newer->version <= older->version)
        return stream_record_equal(newer, older);
    if (newer->epoch == older->epoch)
        return newer->epoch_version == older->epoch_version &&
               newer->replicas[0] == older->replicas[0];
    return newer->epoch > older->epoch && newer->epoch_version > older->version;
}

int stream_record_find(const struct stream_record *record, uint64_t replica)
{
    for (int i = 0; i < record->count && replica != 0; i++)
        if (record->replicas[i] == replica)
            return i;
    return -1;
}

struct stream_record stream_record_next(const struct stream_record *record)
{
    struct stream_record next = *record;
    next.version++;
    return next;
}

struct stream_record stream_record_next_epoch(const struct stream_record *record)
{
    struct stream_record next = stream_record_next(record);
    next.epoch++;
    next.epoch_version = next.version;
    return next;
}

struct stream_record stream_record_after_both(const struct stream_record *record,
                                              const struct stream_record *other)
{
    struct stream_record both = *record;
    both.version = max_u64(record->version, other->version);
    both.epoch = max_u64(record->epoch, other->epoch);
    return stream_record_next_epoch(&both);
}

void stream_record_add(struct stream_record *record, uint64_t replica)
{
    ASSERT(record->count < REPLICAS_MAX && stream_record_find(record, replica) < 0);
    record->replicas[record->count++] = replica;
}

void stream_record_remove(struct stream_record *record, uint64_t replica)
{
    int index = stream_record_find(record, replica);
    ASSERT(index > 0);
    unsigned below = (1U << index) - 1;
    record->in_sync = (uint8_t)((record->in_sync & below) | (record->in_sync >> 1U & ~below));
    for (record->count--; index < record->count; index++)
        record->replicas[index] = record->replicas[index + 1];
    record->replicas[record->count] = 0;
}

void stream_record_set_in_sync(struct stream_record *record, uint64_t replica, bool is_in_sync)
{
    int index = stream_record_find(record, replica);
    ASSERT(index >= 0);
    record->in_sync = (uint8_t)((record->in_sync & ~(1U << index)) | (unsigned)is_in_sync << index);
}

void stream_record_set_primary(struct stream_record *record, uint64_t replica)
{
    int index = stream_record_find(record, replica);
    ASSERT(index >= 0);
    record->replicas[index] = record->replicas[0];
    record->replicas[0] = replica;
    stream_record_set_in_sync(record, record->replicas[index], stream_record_is_in_sync(record, 0));
    stream_record_set_in_sync(record, replica, true);
}
