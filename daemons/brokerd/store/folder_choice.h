/*
 * A folder choice finds the log folder that holds a stream, or else the one that should. Unless the
 * catalog names exactly one, it looks into each on a helper thread. It waits only a moment for a
 * disk that does not answer, and takes the catalog's word for what that one holds.
 */
#pragma once

#include "brokerd/common/context.h"
#include "brokerd/store/catalog.h"

struct folder_choice {
    struct stream_context *stream;
    struct catalog *catalog; /* or NULL, and then there is nothing to choose */
    unsigned folder;         /* the outcome */
    bool is_pending;
    bool has_looked;
    bool has_sender; /* as the catalog counts it */
    bool is_late;
    int lack; /* -errno, if a look has found no descriptor */
    struct list looks;
    struct timer deadline;
    struct folder_room rooms[LOG_DIRS_MAX];
};

void folder_choice_init(struct folder_choice *choice, struct stream_context *stream);
/* Gives up what is pending, and stops counting a sender. */
void folder_choice_stop(struct folder_choice *choice);

void folder_choice_start(struct folder_choice *choice);
/* Returns 1 once `folder` is set, and 0 while it is pending. The stream is woken. */
int folder_choice_step(struct folder_choice *choice, struct error *err);

/* These tell the catalog about the chosen folder. */
void folder_choice_note_stored(const struct folder_choice *choice, bool is_stored);
void folder_choice_note_sender(struct folder_choice *choice, bool has_sender);
void folder_choice_note_fault(const struct folder_choice *choice);
