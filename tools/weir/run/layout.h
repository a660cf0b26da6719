/* Which daemon runs on which host, and for which stream. */
#pragma once

#include "base/name.h"
#include "weir/hosts/hosts.h"

#define ID_MARK "{id}"

/* 0 and NULL leave a choice to the layout. */
struct layout_options {
    uint64_t counts[ROLE_COUNT];
    const char *path_template;
    const char *sender_ids;
};

/* One daemon. */
struct instance {
    enum role role;
    size_t host;
    size_t stream; /* a broker's first */
    size_t copy;   /* which of its stream's receivers */
};

struct sender_names {
    char id[NAME_BYTES];
    char label[NAME_BYTES]; /* for its stream and its paths; empty for a run's only, unnamed one */
};

struct layout {
    struct instance *instances; /* the brokers, the receivers and then the senders */
    size_t count;
    size_t brokers;
    size_t streams;
    size_t copies;
    size_t replicas; /* 0 if the brokers stand alone */
    struct sender_names *names;
};

/* It needs destroying either way. */
int layout_make(struct layout *layout, const struct layout_options *wanted, size_t replicas,
                const struct hosts *hosts, struct error *err);
/*
 * A mix has one "sender" on each host that makes a load, and no receivers. That is every host,
 * unless the hosts file has made some only brokers.
 */
int layout_make_for_mix(struct layout *layout, const struct layout_options *wanted,
                        bool has_brokers, size_t replicas, const struct hosts *hosts,
                        struct error *err);
void layout_destroy(struct layout *layout);

/* These give the number of a stream's part. A cluster chooses its broker by itself. */
static inline size_t layout_broker(const struct layout *layout, size_t stream)
{
    ASSERT(layout->brokers > 0);
    return stream % layout->brokers;
}

static inline size_t layout_receiver(const struct layout *layout, size_t stream, size_t copy)
{
    return layout->brokers + copy * layout->streams + stream;
}

static inline size_t layout_sender(const struct layout *layout, size_t stream)
{
    return layout->count - layout->streams + stream;
}

/* Replaces each ID_MARK. Returns whether there was one. */
bool layout_put_id(char *out, size_t size, const char *text, const char *id);
