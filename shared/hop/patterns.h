/* These frames carry a pattern to the broker, and news of the streams that match it back. */
#pragma once

#include "hop/requests.h"

/* The hello's stream, in a request that concerns no single one. */
#define ANY_STREAM "default"

struct pattern_frame {
    char pattern[NAME_BYTES];
    /* Only from the broker. */
    char receiver[NAME_BYTES];
    uint8_t is_attached;
    uint8_t reserved[7];
};

enum news_state {
    NEWS_NONE,
    NEWS_OPEN,
    NEWS_ENDED,
    NEWS_ABORTED,
    NEWS_FINISHED, /* the watcher's receiver has confirmed its end */
    NEWS_DELETED,
    NEWS_STATE_COUNT,
};

/* Where a stream stands. It replaces all earlier news of that name. */
struct news {
    char name[NAME_BYTES];
    struct id id; /* zero if it is deleted, or its superblock cannot be read */
    uint64_t end; /* a position that it has reached, which an open one may have passed */
    uint8_t state;
    uint8_t was_reopened; /* since the last news */
    uint8_t was_finished; /* before it was deleted */
    uint8_t is_unknown;   /* a cluster has it, and can say no more just now */
    uint8_t reserved[4];
};

_Static_assert(sizeof(struct pattern_frame) == 136 && sizeof(struct news) == 96,
               "changing these changes the wire protocol");

static inline uint8_t news_state_of(bool has_ended, bool is_aborted)
{
    return !has_ended ? NEWS_OPEN : is_aborted ? NEWS_ABORTED : NEWS_ENDED;
}

/* Whether the watcher has nothing more to do with the stream. */
static inline bool news_is_last(const struct news *news)
{
    return news->state == NEWS_FINISHED || news->state == NEWS_DELETED;
}

static inline bool news_is_valid(const struct news *news, const char *pattern)
{
    struct error ignored;
    return news->name[NAME_BYTES - 1] == '\0' && name_check(news->name, &ignored) == 0 &&
           pattern_matches(pattern, news->name) && news->state != NEWS_NONE &&
           news->state < NEWS_STATE_COUNT;
}

/* Keeps what the earlier news of a name said of its past. */
static inline void news_follow(struct news *news, const struct news *earlier)
{
    news->was_reopened |= earlier->was_reopened;
    if (news->state == NEWS_DELETED)
        news->was_finished |= earlier->was_finished || earlier->state == NEWS_FINISHED;
}

static inline bool frame_read_pattern(const struct frame *frame, struct pattern_frame *out)
{
    struct error ignored;
    return frame->type == FRAME_PATTERN && frame_read(frame, out, sizeof(*out)) &&
           out->pattern[NAME_BYTES - 1] == '\0' && out->receiver[NAME_BYTES - 1] == '\0' &&
           pattern_check(out->pattern, &ignored) == 0 &&
           (out->receiver[0] == '\0' || name_check(out->receiver, &ignored) == 0);
}

static inline struct pattern_frame pattern_frame_make(const char *pattern)
{
    struct pattern_frame frame = { 0 };
    text_format(frame.pattern, sizeof(frame.pattern), "%s", pattern);
    return frame;
}
