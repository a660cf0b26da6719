/* What the two ends of a stream leave with the broker, for a successor to take up their work. */
#pragma once

#include <sys/stat.h>

#include "base/batch.h"

/* Positions from `first` up to, and without, `end`. */
struct span {
    uint64_t first;
    uint64_t end;
};

enum input_state {
    INPUT_UNFINISHED,
    INPUT_FINISHED, /* all of it is in the stream, and its sender has left knowing so */
    INPUT_UNHEARD,  /* all of it is in the stream, but its sender may be run again */
    INPUT_STATE_COUNT,
};

/* The input that a stream's newest messages came from. A long-lived stream has many. */
struct origin {
    struct mark mark; /* before its first message */
    uint32_t message_bytes;
    uint8_t framing;
    uint8_t is_repeatable; /* 0 for a pipe; for a dataset, its tag; or else 1 */
    uint8_t keeps_open;
    uint8_t state;
};

/* A dataset's tag is even, and comes from its path. This is added once it has been sent anew. */
#define TAG_ANEW 1

/* The rest of that tag, for which an origin has no room. It is zeros for any other input. */
struct tag_rest {
    uint8_t bytes[3];
};

/* What a stream remembers of its inputs, so that an output can be made like them. */
struct content {
    uint8_t framing;
    uint8_t has_mode; /* some input was a file; without one, an output follows the umask */
    uint16_t mode; /* the permission bits that every such file had; S_IFDIR if one was a folder */
};

#define CONTENT_MODE_BITS (S_IFDIR | ACCESSPERMS)

/* What a stream that holds `held` has once an input is added. It never becomes more open. */
static inline struct content content_add(struct content held, struct content input)
{
    if (held.has_mode)
        input.mode = input.has_mode
                         ? (input.mode & held.mode) | ((input.mode | held.mode) & S_IFDIR)
                         : held.mode;
    input.has_mode |= held.has_mode;
    return input;
}

static inline bool content_equal(struct content a, struct content b)
{
    return a.framing == b.framing && a.has_mode == b.has_mode && a.mode == b.mode;
}

/* What a receiver's output held when it confirmed a mark. Only receivers look inside. */
struct bookmark {
    uint64_t file_position; /* of the file's first message */
    uint64_t file_bytes;
    uint64_t file_identity; /* 0 for an output that cannot be read back */
    uint32_t checksum;      /* of those bytes */
    uint32_t series;        /* a random tag of the files that rotation has made */
};

_Static_assert(sizeof(struct origin) == 32 && sizeof(struct content) == 4 &&
                   sizeof(struct bookmark) == 32,
               "changing these changes the wire and disk formats");
