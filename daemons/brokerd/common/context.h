/*
 * A context is what every part of a stream may use: the core, the settings, the counters and the
 * memory budget. It knows none of the parts. A part that has news for the others wakes the stream.
 */
#pragma once

#include "base/diag.h"
#include "brokerd/common/affinity.h"
#include "brokerd/common/budget.h"
#include "brokerd/common/lost_acks.h"
#include "brokerd/common/strategy.h"
#include "brokerd/common/waiters.h"
#include "daemon/role.h"
#include "reactor/disk.h"

struct catalog;
struct directory;
struct inventory;
struct patterns;
struct watchers;

/* A log folder, as one core reaches it. */
struct broker_disk {
    const char *path;
    struct disk *disk; /* NULL if the folder cannot be used */
    int lock_file;
};

/* What a core's broker is given. The cores share all but the host and the disks. */
struct broker_setup {
    struct role_host *host;
    struct broker_disk disks[LOG_DIRS_MAX];
    struct catalog *catalog; /* NULL if every stream is in the first folder */
    struct inventory *inventory;
    struct directory *directory; /* NULL for a broker that stands alone */
    struct budget *budget;
    struct budget *locked; /* the locked-memory limit */
    struct affinity *affinity;
    struct lost_acks *lost_acks;
    struct patterns *patterns;
    struct watchers *watchers;
    enum sharing sharing;  /* the most that any listener's transport asks for */
    bool registers_memory; /* some listener's transport does */
    /* Fails unless that many more descriptors could be opened. May be NULL. */
    int (*check_descriptors)(uint64_t count, struct error *err);
    unsigned core_index;
};

/* What the streams of one core have in common. */
struct broker_context {
    struct broker_setup setup;
    struct core *core;
    const struct conf *conf; /* points to the next */
    /* This core's copy of the host's, which owns nothing. Helpers must not read what reloads. */
    struct conf own_conf;
    struct task pump;
    struct waiters waiters;
    bool is_stopping;
    bool has_failed; /* so the broker exits with 1 */
};

struct stream_context {
    struct broker_context *broker;
    struct core *core;
    const struct conf *conf;
    struct strategy strategy;
    char name[NAME_BYTES];
    struct task pump;
    struct counters *counters;
    enum stall stall; /* as peers are to be told */
    uint64_t time_ns; /* the latest that stream_time() has given, or that a message has */
    uint64_t charged_bytes;
    bool is_over_budget; /* by its last request, even if no other stream took anything */
};

extern const struct error broker_stopped;

/* Tells a peer, if there is one, that the broker is stopping. */
void broker_dismiss(struct link *link);

static inline void broker_wake(struct broker_context *broker)
{
    task_defer(broker->core, &broker->pump);
}

/* Has the stream take a turn, in which each of its parts does what has become possible. */
static inline void stream_wake(struct stream_context *stream)
{
    task_defer(stream->core, &stream->pump);
}

static inline bool stream_passes_through(const struct stream_context *stream)
{
    return stream->strategy.source == SOURCE_SENDER;
}

static inline bool stream_may_have_followers(const struct stream_context *stream)
{
    return stream->broker->setup.directory != NULL;
}

/* The Unix time for a batch. It stands still while the wall clock is behind it. */
static inline uint64_t stream_time(struct stream_context *stream)
{
    return stream->time_ns = max_u64(stream->time_ns, core_unix_now(stream->core));
}

/* Takes memory from the broker's budget, until stream_refund(). */
int stream_charge(struct stream_context *stream, uint64_t bytes, const char *what,
                  struct error *err);
void stream_refund(struct stream_context *stream, uint64_t bytes);

/* The memory that some peers need, and how much of it their links pin. */
struct memory_need {
    uint64_t bytes;
    uint64_t pinned_bytes;
};

/*
 * For a peer whose pools could not be made. A shortage becomes final if the peer would not fit even
 * in a broker that served nobody else. Returns the error's code.
 */
int stream_judge_shortage(const struct stream_context *stream, struct memory_need need,
                          const char *what, struct error *err);

/* Writes a diagnostic behind the stream's name. */
void stream_report(const struct stream_context *stream, enum diag_level level, const char *format,
                   ...) PRINTF_LIKE(3, 4);

#define stream_info(stream, ...) stream_report(stream, DIAG_INFO, __VA_ARGS__)
#define stream_warning(stream, ...) stream_report(stream, DIAG_WARNING, __VA_ARGS__)
#define stream_error(stream, ...) stream_report(stream, DIAG_ERROR, __VA_ARGS__)

/* Has a peer print trouble that does not end its own link. */
void stream_tell(const struct stream_context *stream, struct link *link, const char *news);
/* Tells a peer the cause of a stall, if it is not the one in `*told`. */
void stream_tell_stall(const struct stream_context *stream, struct link *link, enum stall *told);
