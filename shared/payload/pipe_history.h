/*
 * What this host remembers of the last sender that read a pipe. A pipe can outlast its reader, and
 * the broker cannot know what that reader had taken. So a sender leaves a note in the runtime
 * folder before it reads, and amends it when it stops with nothing lost.
 */
#pragma once

#include "base/batch.h"
#include "base/name.h"
#include "base/path.h"

enum pipe_state {
    PIPE_UNKNOWN, /* there is no note */
    PIPE_READING, /* its reader never amended the note, so it may have lost bytes */
    PIPE_STOPPED, /* all that was read is in the stream, and it ends at a whole message */
};

struct pipe_identity {
    uint64_t device;
    uint64_t inode;
    uint64_t born_ns;
    uint64_t capacity; /* which a sender raises, and the kernel resets once nobody has it open */
};

struct pipe_note {
    uint64_t state;
    char stream[NAME_BYTES];
    struct id stream_id; /* zero if no broker had accepted the reader */
    uint64_t position;   /* of PIPE_STOPPED: the stream's end */
    struct pipe_identity pipe;
};

struct pipe_history {
    char path[PATH_MAX]; /* empty for an input that is no pipe */
    struct pipe_identity pipe;
    struct pipe_note found;
    bool is_same_pipe; /* as in that note, and open all the while */
    bool is_fresh;     /* nobody has read it, so it begins at a whole message */
};

/* For a FIFO or an unnamed pipe. It also raises the pipe's capacity. */
int pipe_history_load(struct pipe_history *history, int fd, bool has_name, struct error *err);
/* Does nothing for an input that is no pipe. A note of PIPE_UNKNOWN removes the file. */
int pipe_history_save(const struct pipe_history *history, const struct pipe_note *note,
                      struct error *err);
