/*
 * What a sender tells a receiver between the entries of an archive. A note is a small file with a
 * name that no dataset can have, and no extended header.
 */
#pragma once

#include <isa-l/crc64.h>

#include "base/name.h"
#include "payload/dataset/item.h"

/* Its text says what was left out, and why. */
#define NOTE_LEFT_OUT PARTIAL_PREFIX "left-out"
/*
 * The same for the file just before it, whose bytes are worthless. No other header starts with a
 * slash, so one byte tells a receiver whether it may keep a file.
 */
#define NOTE_WITHDRAWN "/" NOTE_LEFT_OUT
/* All of the dataset follows, in place of an archive that may break off anywhere before this. */
#define NOTE_ANEW PARTIAL_PREFIX "anew-"

struct anew_name {
    char text[sizeof(NOTE_ANEW) + 16];
};

/*
 * That note starts a message. Its name fits only that position of that stream, so that the contents
 * of a file cannot pass for it.
 */
static inline struct anew_name anew_name_at(struct id stream, uint64_t position)
{
    struct anew_name name;
    text_format(name.text, sizeof(name.text), NOTE_ANEW "%016" PRIx64,
                crc64_ecma_refl(position, (const uint8_t *)&stream, sizeof(stream)));
    return name;
}
