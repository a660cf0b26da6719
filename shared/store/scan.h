/*
 * Walks a stored stream with blocking reads, trusting nothing. A bad record is damage if a later
 * one proves that it had been durable. Otherwise it is where the log ends: a tail that was torn, or
 * one that a live broker is still writing.
 */
#pragma once

#include "store/folder.h"

/* A place in the list of segments. */
struct scan_place {
    size_t index;
    uint64_t offset;
};

struct scan {
    struct folder folder;
    struct identity identity;
    uint64_t *sequences;
    size_t segment_count;
    struct scan_place at;
    struct scan_place end; /* after the last record that belongs to the log */
    uint64_t check_from;   /* the payload of batches before this position is not read */

    struct mark mark;      /* after the last item */
    struct mark lost_from; /* SCAN_DAMAGE: the loss runs from here to `mark` */
    bool end_is_lost;      /* no record follows the last loss */
    struct batch batch;    /* SCAN_BATCH: valid until the next call */
    uint64_t proven;       /* the highest durable position that any record has named */
    bool has_ended;
    bool is_torn;

    int file;
    size_t file_index;
    uint64_t file_bytes;
    struct buffer window;
    uint64_t window_offset;
    uint64_t window_bytes;
    struct error error;
};

enum scan_item {
    SCAN_OVER,
    SCAN_BATCH,
    SCAN_DAMAGE,
};

int scan_open(struct scan *scan, const struct folder *folder, struct error *err);
void scan_close(struct scan *scan);

/* Returns an enum scan_item, or the error of a read. */
int scan_next(struct scan *scan, struct error *err);

/* Runs to the end, reading only the last segments and only the payload that may be torn. */
int scan_to_end(struct scan *scan, struct error *err);
/* After that: where the records of a segment, up to the last one's, end. */
int scan_segment_bytes(struct scan *scan, size_t index, uint64_t *bytes, struct error *err);
