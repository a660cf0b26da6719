/*
 * One stream's log, with group commit. Writes overlap one another and the one sync in flight. What
 * is durable is the gapless prefix that had been written before a successful sync began. After a
 * write or sync has failed, or its files were taken away, nothing more becomes durable. A full disk
 * is no failure: the log waits.
 *
 * A foreign payload is checked after its write, and counts as written only then. If it has changed,
 * the log stops with ERROR_MISMATCH, and loading it again cuts that record off as a torn tail.
 *
 * It is loaded once, and then opened and closed for each sender. It can be read throughout.
 */
#pragma once

#include "conf/conf.h"
#include "reactor/pool.h"
#include "stats/counters.h"
#include "store/aside_index.h"
#include "store/flaws.h"
#include "store/time_index.h"

/* A batch in the log's care. It and its buffer stay put until it is written or the log closes. */
struct log_entry {
    struct list node;
    const struct batch *batch;
    struct log_address address; /* known by the time that it is written */
};

enum log_state {
    LOG_LOADING,
    LOG_CLOSED, /* no record is in flight */
    LOG_OPENING,
    LOG_OPEN,
    LOG_TRIMMING,
    LOG_DELETING,
    LOG_COPYING,
    LOG_CUTTING,
};

#define RECYCLE_LIST_MAX 3

/* Files that retention has let go, by their old numbers, kept to be the next segments. */
struct recycle_list {
    uint64_t sequences[RECYCLE_LIST_MAX];
    unsigned count;
};

/* How far a segment has got. */
struct segment_progress {
    uint64_t bytes;
    struct mark mark;
    struct record_location newest; /* its last batch */
};

struct log_segment {
    uint64_t sequence;
    int file;       /* open until it is full and all of it is durable */
    bool has_start; /* false if its first record is damaged */
    bool was_short; /* at loading, by what the next says: it was cut, or packed by a repair */
    struct mark start;
    uint64_t file_bytes;
    uint64_t used_bytes;
    struct segment_progress written;
    uint64_t durable_bytes;
    uint64_t zeroed_bytes;    /* its blocks before this have been written, if only with zeros */
    uint64_t written_ns;      /* wraps below 0 for one that is older than the clock */
    uint64_t first_ns;        /* the time of its first batch, or 0 */
    struct timed_record last; /* its last batch, which may not yet be durable */
};

/* Keeps retention away from a segment and all after it. */
struct log_pin {
    struct list node;
    uint64_t sequence;
};

struct log_setup {
    struct core *core;
    const struct broker_conf *conf;
    struct task *wake; /* deferred whenever the state, a watermark or an error changes */
    struct counters *counters;
};

/* The input that a log is opened for. */
struct log_input {
    struct id id; /* the stream's, if none is stored yet */
    struct shape shape;
    struct origin origin;
    struct tag_rest tag_rest;
    struct content content; /* the stream's, with this input in it */
    bool follows_gap;
};

/* Saves the superblock, and then removes the segments that it no longer counts, or stocks them. */
struct log_saver {
    uint64_t changes;
    uint64_t saved_changes;
    uint64_t urgent_changes; /* these do not wait for the timer */
    struct timer timer;
    struct error shortage;
    bool is_settled; /* since the last save, it has been marked so, or that was tried */
    /* The helper owns these while the job runs. */
    struct job job;
    bool is_running;
    uint64_t draft_changes;
    unsigned whole_copy;
    uint64_t last_record;      /* for the mark of a settled log */
    uint64_t removed_sequence; /* no file before it is left, but for the recycle list */
    unsigned recyclable_count; /* it leaves the last of them */
    struct error error;
    struct superblock draft; /* between saves, what the disk holds */
};

/* Looks, while a sync is in flight, whether the file being synced is still the log's. */
struct sync_check {
    struct job job;
    struct log_segment segment;
    struct error error;
    uint64_t due_ns; /* a sync that begins before this goes without */
};

struct checked_segment;
struct log_cut;
struct log_memo;
struct log_repair;

/* Looks whether all the segments of the newest input are still there. */
struct segment_check {
    bool is_wanted;
    struct log_pin pin;
    /* The helper owns these while the job runs. */
    struct job job;
    bool is_running;
    struct checked_segment *segments;
    size_t count;
    struct span missing; /* the last run of them */
    struct error error;
};

enum aside_verb {
    ASIDE_READ,
    ASIDE_WRITE,
    ASIDE_RENAME,
    ASIDE_REMOVE,
};

/* One call of aside.h. Its owner sets what that needs of the first seven, and leaves them alone. */
struct aside_job {
    enum aside_verb verb;
    struct aside aside;
    enum aside_kind new_kind;
    const struct batch *from;
    struct batch *into;
    bool is_copy;    /* it only repeats what the primary has, and so is news to nobody */
    bool runs_alone; /* none may be running, and those that are started meanwhile wait */

    struct list node;
    bool is_running;
    struct error error; /* once it is over */
    struct log *log;
    struct job job;
};

#define GROUP_SLOTS 32

struct log_asides {
    struct aside_index index;
    unsigned running_count;
    uint64_t feature_change; /* that must be saved before any is written, or 0 */
    struct aside_job copying;
    struct error shortage; /* that the last copy met */
    struct aside_job pruning;
    uint64_t kept_from; /* the first position, as it has been saved */
    bool may_have_obsolete;
    bool is_held; /* by a job that runs alone */
    struct list held_jobs;
    unsigned removing_count;      /* of a replica's counted asides */
    struct list waiting_removals; /* of those, the ones that the saved count does not allow yet */

    /* These number the changes that a follower cannot tell from the records. */
    uint64_t last_change;
    uint64_t last_parking_change;
    uint64_t last_group_changes[GROUP_SLOTS]; /* of groups' files, by log_group_slot() */
};

static inline unsigned log_group_slot(const char *group)
{
    return name_hash(group) % GROUP_SLOTS;
}

struct log {
    struct log_setup setup;
    struct folder folder;
    int lock_file; /* the log folder's */
    enum log_state state;
    struct error error;
    bool has_fault;        /* the disk has failed or its files were taken; a shortage is neither */
    bool is_tail_in_doubt; /* loading could not sync it, and a second try would prove nothing */
    bool is_stored;
    int superblock_file;   /* open while it is stored */
    bool was_recovered;    /* loading had to sync it */
    bool has_stepped_back; /* loading found that a replica had lost its tail */
    bool was_cut_refused;  /* the last cut was at a mark that it does not have */
    bool was_deleted;
    bool has_ended; /* durably */
    bool is_closing;
    bool fails_on_shortage;     /* a shortage is a failure */
    uint64_t mismatch_position; /* of the message, if `error` is ERROR_MISMATCH */
    uint64_t opening_change;
    uint64_t envelopes_change; /* that must be saved before a record with envelopes, or 0 */
    struct mark appended;
    struct mark written;
    struct mark durable;
    struct record_location newest; /* the last durable batch, if one is known and kept */

    struct task pump;
    struct list entries;     /* not yet in a write */
    struct time_index index; /* of the last segment */
    struct pool write_pool;
    struct list writes; /* in flight, or done behind one that is not */
    uint32_t refused_writes;
    struct error write_shortage;
    struct busy_time writing;
    struct timer retry; /* set while the log rests after a shortage */

    struct log_segment *segments; /* in order; damage may leave gaps in their numbers */
    size_t segment_count;
    size_t segment_capacity;
    size_t open_count; /* the last ones, which have a file */
    uint64_t next_sequence;
    uint64_t stored_bytes; /* of their files */
    uint64_t clock_due_ns;
    struct list pins;
    struct disk_io zeroing;
    uint64_t zeroing_offset;
    struct disk_io sync;
    struct sync_check sync_check;
    unsigned sync_parts; /* of those two, how many are not over */
    bool is_in_lockstep; /* the last sync was of one batch, and none waited behind it */
    bool is_zeroing;
    struct segment_progress sync_target;
    uint64_t sync_began_ns;
    uint64_t mean_sync_bytes; /* of the last few; or 0 before the first */

    uint32_t spares_made; /* since it was opened */
    bool has_tried_spare; /* since the last roll */
    bool must_roll;       /* the last segment takes no more, and is closed once it is durable */
    struct recycle_list recycle_list;
    struct error file_shortage;
    /* The helper owns these while the job runs. */
    struct job job;
    bool job_is_running;
    bool was_recycled;
    struct recycle_list taken;
    struct log_segment spare; /* the next segment, made ahead of need */
    uint64_t spare_bytes_min;
    struct log_segment last; /* being trimmed */
    uint64_t loading_ns;
    struct log_memo *memo;    /* while loading */
    struct log_cut *cut;      /* while cutting */
    struct span found_damage; /* while loading */
    struct error job_error;

    struct flaws flaws;
    struct log_repair *repair;
    struct segment_check segment_check;
    struct log_asides asides;
    struct log_saver saver;
    struct superblock superblock; /* as it is to be saved next */
};

/* log.c */

/* The memory that an open log takes. */
uint64_t log_cost(const struct shape *shape, uint32_t writes_max);

/* It is in LOG_LOADING, and waits for one of the next two. Gives NULL when memory has run out. */
struct log *log_create(const struct log_setup *setup);
/*
 * Starts to load the stream in its folder. It ends in LOG_CLOSED, stored or not, or in error. It
 * takes over the memo, which may be NULL.
 */
void log_start_loading(struct log *log, struct log_memo *memo);
/* Ends in that error, for a stream that can be given no folder. */
void log_refuse(struct log *log, const struct error *err);
/* Before it loads, or while it is closed and not stored. `lock_file` is the log folder's. */
void log_set_folder(struct log *log, const struct folder *folder, int lock_file);
/* It must be idle. */
void log_destroy(struct log *log);

/* Starts to open a closed log for one input. That reopens a stream which its sender aborted. */
int log_open(struct log *log, const struct log_input *input, struct error *err);
void log_append(struct log *log, struct log_entry *entry);
/* Makes all that was appended durable, and closes. */
void log_close(struct log *log);
/* Starts to delete an idle log. It ends in LOG_CLOSED, and is then good only to destroy. */
void log_delete(struct log *log);

/* Why the log is waiting for space or descriptors, or NULL. */
const struct error *log_shortage(const struct log *log);
void log_stop_waiting(struct log *log);

const struct log_segment *log_find_segment(const struct log *log, uint64_t sequence);

/* log_memo.c */

/*
 * Takes from a log that is about to be destroyed what loading would have to read its segments for.
 * Gives NULL for one that should be recovered next time.
 */
struct log_memo *log_take_memo(struct log *log);
void log_memo_free(struct log_memo *memo);

/* log_replica.c: a log that follows another. `primary` is a sound copy of that one's superblock. */

/*
 * Notes that the caller has changed `superblock.extension.replica`. A log that is not stored saves
 * that when it is, and is idle meanwhile.
 */
uint64_t log_note_replica(struct log *log);
/*
 * For an idle log that is not stored. Starts to store it as an empty, open, partial copy that
 * begins at the primary's `first`, with the primary's id, shape, record and epochs, and a salt of
 * its own. It ends in LOG_CLOSED, stored or in error; a shortage is an error.
 */
void log_start_copy(struct log *log, const struct superblock *primary);
/*
 * Starts to take from an idle log all from `end` on, and its stream's end with it. The mark lies
 * between two batches, from the log's `first` on and before its durable end. Nothing may be reading
 * the log. It ends in LOG_CLOSED, and is then as if it had been loaded, or in error. A crash leaves
 * all before `end` whole, and nothing that reads as damage. A mark that the log does not have sets
 * `was_cut_refused`, and changes nothing. Where damage reaches the mark, that goes too, and the log
 * is partial.
 */
void log_start_cutting(struct log *log, struct mark end);
/* As log_open(), for batches of that shape from any of the primary's inputs. It only widens the
 * superblock's shape. */
int log_open_copy(struct log *log, struct shape shape, struct error *err);
/*
 * Makes the superblock say what the primary's does of the stream: its input, content, shape, end,
 * gaps, limits, cursors and the features that stay. It drops the segments that lie wholly before
 * the primary's `first`, if they are closed and not pinned. The end is taken only if all that was
 * appended is durable, and reaches exactly to the primary's `durable`; otherwise the stream is
 * open. It leaves `extension.replica` alone.
 */
uint64_t log_take_state(struct log *log, const struct superblock *primary);

/* log_checks.c */

/* Starts a segment check. What it finds becomes the log's damage or its error. No save passes it.
 */
void log_start_segment_check(struct log *log);

static inline bool log_is_checking_segments(const struct log *log)
{
    return log->segment_check.is_wanted || log->segment_check.is_running;
}

/* log_asides.c */

/* The log must be stored. The index is up to date when the job is over, and the owner is woken. */
void log_start_aside_job(struct log *log, struct aside_job *job);
/* For a log that may have had no aside yet. Call it each turn until it returns true. */
bool log_prepare_for_asides(struct log *log);

/* log_saver.c: changes to the superblock. The numbers are for log_has_saved(). */

/* One that is not urgent is saved within a second. */
uint64_t log_note_change(struct log *log, bool is_urgent);
/* Everything appended must be durable before the input counts as finished, or the stream ends. */
uint64_t log_finish_input(struct log *log, enum input_state state);
uint64_t log_end(struct log *log);
/* Ends the stream, if it is open, and leaves its input as finished or not as it was. */
uint64_t log_abort(struct log *log, const struct abort_reason *reason);
/* At a mark that is durable. */
uint64_t log_add_gap(struct log *log, struct mark mark);
/* There must be room for it. It is saved within a second. */
void log_put_cursor(struct log *log, const struct cursor *cursor);
uint64_t log_drop_cursor(struct log *log, const char *name);
uint64_t log_set_limits(struct log *log, const struct stream_limits *limits);
uint64_t log_save_now(struct log *log);
/* Marks an idle log as settled, if it is, which spares the next broker its recovery. */
void log_settle(struct log *log);

void log_note_damage(struct log *log, struct span damage);
/* The latest loss that anyone has come across in what is kept; empty if there is none. */
struct span log_damage(const struct log *log);

static inline bool log_has_saved(const struct log *log, uint64_t change)
{
    return log->saver.saved_changes >= change;
}

/* Whether it is closed, and has nothing left to save. */
static inline bool log_is_idle(const struct log *log)
{
    return log->state == LOG_CLOSED && !log->saver.is_running && !log_is_checking_segments(log) &&
           log->asides.running_count == 0 && log->repair == NULL &&
           (log->error.code != 0 || !log->is_stored || log_has_saved(log, log->saver.changes));
}

/* log_ages.c */

/* What a reboot can take from an age, beside the time that the host was down. */
#define CLOCK_NOTE_NS (3600 * SECOND)

/* Saves a note of the clocks, if one is due. A log that ages needs this call that often. */
void log_keep_time(struct log *log);
/* How long until the next is due, or FOREVER. */
uint64_t log_time_to_clock_note(const struct log *log);

/* log_times.c: the times of messages, in Unix time. Each is 0 where there is none. */

/* That of the oldest message that is kept, and of the newest that is durable. */
uint64_t log_first_time(const struct log *log);
uint64_t log_last_time(const struct log *log);
/* No message that it ever held has a later one. */
uint64_t log_latest_time(const struct log *log);

/* log_retention.c */

/* The limits that apply to it: its own, or else the broker's. */
uint64_t log_bytes_limit(const struct log *log);
uint64_t log_age_limit(const struct log *log);
/* Whether retention waits for a receiver at any of its messages. */
bool log_is_awaited(const struct log *log);
/* What its files take, without the room that is reserved for records to come. */
uint64_t log_used_bytes(const struct log *log);
/* How long until the oldest segment is due to go: 0, a while or FOREVER. */
uint64_t log_time_to_expiry(const struct log *log);
/* Deletes the segments that are due, unless pinned or holding `spared` or a later position. */
void log_prune(struct log *log, uint64_t spared);
/* Whether the oldest segment is due to go, and has to stay for this cursor. */
bool log_is_held_by(const struct log *log, const struct cursor *cursor);
void log_pin(struct log *log, struct log_pin *pin, uint64_t sequence);

static inline void log_unpin(struct log_pin *pin)
{
    list_remove(&pin->node);
}
