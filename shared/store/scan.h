/*
 * Walks a stored stream with blocking reads, trusting nothing. A bad record is damage if a later
 * one, or the superblock, proves that it had been durable. Otherwise it is where the log ends: a
 * tail that was torn, or one that a live broker is still writing.
 */
#pragma once

#include "store/folder.h"

/* A place in the list of segments. */
struct scan_location {
    size_t index;
    uint64_t offset;
};

/* What a segment's first block tells. */
struct segment_head {
    struct disk_stat stat;
    bool is_sound;
    struct mark mark;
    uint64_t previous_bytes;
    struct record_stamp stamp; /* or zeros */
    bool has_bad_stamp;
};

struct scan {
    struct folder folder;
    struct superblock superblock;
    unsigned whole_copy; /* of the superblock */
    uint64_t *sequences;
    size_t segment_count;
    struct scan_location at;
    struct scan_location end; /* after the last record that belongs to the log */
    uint64_t check_from;      /* the payload of batches before this position is not read */

    struct mark mark;              /* after the last item */
    struct mark lost_from;         /* SCAN_DAMAGE: the loss runs from here to `mark` */
    struct scan_location lost_at;  /* and `end` was this before it */
    bool end_is_lost;              /* no record follows the last loss */
    struct batch batch;            /* SCAN_BATCH: valid until the next call */
    struct record_location newest; /* of the last batch */
    uint64_t proven;               /* the highest durable position that anything has named */
    bool is_torn;
    bool has_stamps; /* the segment's own record has one, and so all of its batches must */

    int file;
    size_t file_index;
    uint64_t file_bytes; /* that may hold records */
    struct buffer window;
    bool reads_ahead; /* not among large records, where that would be payload */
    uint64_t window_offset;
    uint64_t window_bytes;
    struct error error;
};

enum scan_item {
    SCAN_OVER,
    SCAN_BATCH,
    SCAN_DAMAGE,
};

/* It stands at the oldest record that is kept. */
int scan_open(struct scan *scan, const struct folder *folder, struct error *err);
/* The same without listing the folder: it takes that segment and the next for all there are. */
int scan_open_at(struct scan *scan, const struct folder *folder, uint64_t sequence,
                 struct error *err);
void scan_close(struct scan *scan);

/* Returns an enum scan_item, or the error of a read. */
int scan_next(struct scan *scan, struct error *err);

/* Goes to the start of a segment, or of the next one that exists, and expects `mark` there. */
void scan_seek(struct scan *scan, uint64_t sequence, struct mark mark);
/* Goes to a record that lies after that mark. */
void scan_seek_record(struct scan *scan, struct scan_location location, struct mark mark);
/*
 * Goes to the last segment before which all is known to be durable, and returns its index. From
 * there only the payload that may be torn is read.
 */
size_t scan_seek_tail(struct scan *scan);
/*
 * Goes to the batch at that offset in the last segment, if the superblock's durable end follows it
 * and so does the end of the file. A segment that one read takes in is left to scan_seek_tail().
 */
bool scan_seek_last(struct scan *scan, uint64_t offset);

/*
 * Runs on to the batch that holds a position, checking its payload. Gives the first position from
 * there on that is sound, which is no further than the superblock's durable end.
 */
int scan_find(struct scan *scan, uint64_t position, uint64_t *sound, struct error *err);

/* Gives the last batch its payload, unchecked, in the scan's memory. Returns false on an error. */
bool scan_read_payload(struct scan *scan);

/* Whether a batch with a sound stamp lies at a place. Neither its table nor its payload is read. */
bool scan_read_stamp(struct scan *scan, struct scan_location location, struct record_header *header,
                     struct record_stamp *stamp);

/* An error shows in the next scan_next(). */
struct segment_head scan_read_head(struct scan *scan, size_t index);
