#include "client/key_reader.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"

struct key_reading {
    struct job job;
    struct key_reader *reader; /* NULL once that has been destroyed */
    char path[PATH_MAX];
    struct key key;
    struct error error;
};

static void read_key(struct job *job)
{
    struct key_reading *reading = OWNER_OF(job, struct key_reading, job);
    key_load(&reading->key, reading->path, &reading->error);
}

static void take_key(struct key_reader *reader, const struct key_reading *reading)
{
    const struct key old = keyring_first(reader->conf->keyring);
    if (reading->error.code != 0 && reading->error.code != reader->last_code)
        diag_warning("keeping the key that was read before: %s", reading->error.text);
    reader->last_code = reading->error.code;
    if (reading->error.code != 0 || key_equal(&old, &reading->key))
        return;
    diag_info("%s holds a new key, which is used from here on", reader->conf->key_file);
    keyring_replace(reader->conf->keyring, &(struct key_set){ { reading->key }, 1 });
}

static void on_read(struct job *job)
{
    struct key_reading *reading = OWNER_OF(job, struct key_reading, job);
    struct key_reader *reader = reading->reader;
    if (reader != NULL) {
        take_key(reader, reading);
        reader->running = NULL;
        task_defer(reader->core, reader->wake);
    }
    explicit_bzero(&reading->key, sizeof(reading->key));
    free(reading);
}

void key_reader_start(struct key_reader *reader)
{
    if (reader->conf->key_path == NULL || reader->running != NULL)
        return;
    struct key_reading *reading = calloc(1, sizeof(*reading));
    if (reading == NULL)
        return;
    reading->job = (struct job){ .work = read_key, .done = on_read };
    reading->reader = reader;
    text_format(reading->path, sizeof(reading->path), "%s", reader->conf->key_path);
    reader->running = reading;
    core_offload(reader->core, &reading->job);
}

void key_reader_destroy(struct key_reader *reader)
{
    if (reader->running != NULL)
        reader->running->reader = NULL;
}
