#include "hop/integrity.h"

#include "base/checksum.h"

static struct checksum_frame frame_for(const uint8_t *message, size_t bytes)
{
    const size_t skipped = sizeof(struct checksum_frame);
    return (struct checksum_frame){ { FRAME_HEARTBEAT, sizeof(uint32_t) },
                                    checksum_extend(0, message + skipped, bytes - skipped) };
}

void integrity_sum_message(uint8_t *message, size_t bytes)
{
    const struct checksum_frame frame = frame_for(message, bytes);
    memcpy(message, &frame, sizeof(frame));
}

/* Either half of the frame shows that it is one, so damage to the other cannot hide it. */
enum integrity integrity_of_message(const uint8_t *message, size_t bytes)
{
    struct checksum_frame given;
    if (bytes <= sizeof(given))
        return INTEGRITY_UNKNOWN;
    memcpy(&given, message, sizeof(given));
    const struct checksum_frame due = frame_for(message, bytes);
    bool has_header = memcmp(&given.header, &due.header, sizeof(due.header)) == 0;
    if (has_header != (given.checksum == due.checksum))
        return INTEGRITY_BROKEN;
    return has_header ? INTEGRITY_SOUND : INTEGRITY_UNKNOWN;
}

static uint32_t checksum_of(const struct greeting *greeting)
{
    return checksum_extend(0, greeting, offsetof(struct greeting, proof));
}

void integrity_sum_greeting(struct greeting *greeting)
{
    uint32_t checksum = checksum_of(greeting);
    memcpy(greeting->proof, &checksum, sizeof(checksum));
}

enum integrity integrity_of_greeting(const struct greeting *greeting)
{
    uint32_t given = 0;
    memcpy(&given, greeting->proof, sizeof(given));
    if (given == 0 || greeting_joins(greeting))
        return INTEGRITY_UNKNOWN;
    return given == checksum_of(greeting) ? INTEGRITY_SOUND : INTEGRITY_BROKEN;
}
