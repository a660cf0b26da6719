/*
 * Reads the durable part of a live log back, past the page cache, for one receiver. It reads ahead
 * in chunks and checks every record. The batches that it gives point into those chunks, so a chunk
 * is read into again only when the receiver has pulled it.
 *
 * Whatever it finds amiss, it asks a seek where its next position lies. That either puts it back
 * on course, or names the damage or the retention that has taken the position.
 */
#pragma once

#include "store/seek.h"

#define READER_READS_MAX 8

struct log_reader;

struct reader_io {
    struct disk_io io;
    struct log_reader *reader;
    uint64_t bytes;
    uint64_t began_ns;
    bool is_done;
};

enum reader_state {
    READER_UNPOSITIONED,
    READER_MUST_SEEK, /* only a seek will do */
    READER_SEEKING,
    READER_AWAITS_REPAIR,
    READER_POSITIONED, /* it reads from `start` */
};

struct log_reader {
    struct log *log;
    struct task *wake; /* deferred when a read has finished */
    struct error error;
    struct pool pool;
    struct buffer **chunks; /* a ring */

    bool awaits_repairs; /* of a replica's damage, before it reports that; true at first */
    bool is_active;
    bool must_restart;
    uint64_t position; /* the next batch holds it */
    enum reader_state state;
    bool has_sought;       /* since the last good batch */
    bool has_met_bad_read; /* the same */
    struct log_seek seek;
    struct log_pin pin;
    struct log_address start;
    struct log_address limit;

    /* The segments' records make one run of bytes, which these count from the start. */
    uint64_t requested;
    uint64_t landed;
    uint64_t parsed;
    uint64_t first_chunk;
    uint64_t end_chunk;
    struct log_address request_at;
    struct log_address parse_at;

    struct reader_io reads[READER_READS_MAX];
    uint64_t reads_begun;
    uint64_t reads_ended;
    struct error read_error; /* it matters only once all that came before is parsed */
    int file;
    uint64_t file_segment;
    struct job open_job;
    bool is_opening;

    struct batch batch;
    struct log_address batch_at;
    struct batch_scan scan;
    bool has_batch;
};

/* The memory that a reader takes in order to have `window_bytes` of payload out at once. */
uint64_t log_reader_cost(const struct shape *shape, uint64_t window_bytes);
int log_reader_init(struct log_reader *reader, struct log *log, uint64_t window_bytes,
                    enum sharing sharing, struct task *wake, struct error *err);
/* It must be quiet, and nobody may hold its chunks. */
void log_reader_destroy(struct log_reader *reader);

/* `record` is where the batch that holds the position lies, or NULL if that is not known. */
void log_reader_start(struct log_reader *reader, uint64_t position,
                      const struct log_address *record);
void log_reader_stop(struct log_reader *reader);
/* Unless a read is in flight. It opens the file again when it needs to. */
void log_reader_close_file(struct log_reader *reader);
/* Nothing from this record on will be wanted, so it need not be read. */
void log_reader_limit(struct log_reader *reader, struct log_address address);

/* Starts the reads that there is room for. */
void log_reader_fetch(struct log_reader *reader);
/* The next batch, or NULL while it is being read or checked, or once `reader->error` is set. */
const struct batch *log_reader_peek(struct log_reader *reader, uint64_t *budget);
void log_reader_next(struct log_reader *reader);

static inline bool log_reader_is_quiet(const struct log_reader *reader)
{
    return reader->reads_begun == reader->reads_ended && !reader->is_opening &&
           !reader->seek.is_running;
}
