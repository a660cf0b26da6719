/*
 * The key reader reads a client's key file again, on a helper thread, and puts the key into the
 * keyring. A file that has become unusable leaves the key as it is.
 */
#pragma once

#include "conf/conf.h"
#include "reactor/core.h"

struct key_reading;

struct key_reader {
    struct core *core;
    const struct pipeline_conf *conf;
    struct task *wake;           /* deferred when a reading has ended */
    struct key_reading *running; /* or NULL */
    int last_code;
};

/* Does nothing where there is no such file, or no memory. */
void key_reader_start(struct key_reader *reader);
/* A reading that is running ends by itself, and its key is dropped. */
void key_reader_destroy(struct key_reader *reader);
