/*
 * The simulator runs the real roles on a simulated clock, network and disks. A node is one run of a
 * program. A server is a machine with a disk and addresses, on which brokers run one after another.
 * All delays come from one seed, so a failure can be replayed. Payload moves only when an operation
 * completes, so a buffer that is reused too soon shows as wrong bytes.
 */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/common/watchers.h"
#include "client/receiver/receiver.h"
#include "client/sender/sender.h"
#include "store/record.h"
#include "support/test.h"

#define SIM_NODES_MAX 128
#define SIM_SERVERS_MAX 5
#define SIM_STREAMS_MAX 8
#define SIM_CORES_MAX 4
#define SIM_RAILS_MAX 3

/* Kinds of event that a test can hold back. */
enum sim_hold {
    HOLD_NOTHING = 0,
    HOLD_PULLS = 1,
    HOLD_WRITES = 2,
    HOLD_SYNCS = 4,
    HOLD_OUTPUT = 8,
    HOLD_INPUT = 16,
    HOLD_ALL = 32,     /* the whole node, as under SIGSTOP */
    HOLD_RESETS = 64,  /* the news that a peer has closed */
    HOLD_DRAINS = 128, /* the end of a close of its own */
    HOLD_READS = 256,
};

#define HOLD_KIND_COUNT 9

enum sim_crash {
    CRASH_KILL,      /* peers are told, and the page cache stays */
    CRASH_POWER_CUT, /* peers hear nothing, and what was not synced is at the disk's mercy */
};

enum sim_traffic {
    TRAFFIC_GREETING,
    TRAFFIC_CONTROL,
    TRAFFIC_PAYLOAD,
};

enum sim_role {
    SIM_SENDER,
    SIM_BROKER,
    SIM_RECEIVER,
    SIM_OPERATOR,
};

/* The places that a partition can part, as bits. Those before these are the servers'. */
enum sim_place {
    PLACE_SERVERS = (1 << SIM_SERVERS_MAX) - 1,
    PLACE_ETCD = 1 << SIM_SERVERS_MAX,
    PLACE_SENDERS = PLACE_ETCD << 1,
    PLACE_RECEIVERS = PLACE_ETCD << 2,
    PLACE_OPERATORS = PLACE_ETCD << 3,
    PLACE_CLIENTS = PLACE_SENDERS | PLACE_RECEIVERS | PLACE_OPERATORS,
    PLACE_ALL = PLACE_SERVERS | PLACE_ETCD | PLACE_CLIENTS,
};

#define PLACE_COUNT (SIM_SERVERS_MAX + 4)

/* How many of something are in flight, and the most there ever were. */
struct sim_level {
    uint64_t now;
    uint64_t peak;
};

/* One core's view of a disk. */
struct sim_mount {
    struct disk disk;
    struct sim_disk *device;
    struct sim_core *core; /* NULL for the simulator's own look */
    struct sim_file *open_files[128];
    int lock_file;           /* a broker's */
    bool shows_only_durable; /* what a power cut is sure to leave */
};

/* A receiver's file or pipe, which outlasts it. Offsets are the stream's. */
struct sim_sink {
    const struct sim_stream *stream;
    char name[NAME_BYTES];
    bool is_begun;
    uint64_t base;
    uint64_t written;
    uint64_t synced;
};

struct sim_core {
    struct core core;
    struct role_host host;
    struct sim_node *node;
    void *instance; /* of the role */
    struct sim_mount mount;
    uint64_t last_post_ns;
    bool is_paused; /* while the node's other cores go on */
    bool is_done;
};

struct sim_node {
    struct sim *sim;
    struct sim_server *server; /* that it runs on, or dials */
    struct sim_stream *stream; /* a sender's or a receiver's */
    struct sim_core *cores;
    unsigned core_count;
    struct conf conf;
    struct stats *stats;
    enum sim_role role;
    unsigned holds;
    unsigned place; /* 0 for one that no partition reaches */
    bool is_done;   /* all its cores are */
    int exit_status;
    bool is_stopped;
    bool is_dead; /* it runs on only to free its memory, and nothing that it does has any effect */

    /* What a broker's cores share. */
    struct listener *listeners[SIM_RAILS_MAX];
    struct affinity affinity;
    struct lost_acks lost_acks;
    struct patterns patterns;
    struct watchers watchers;
    struct inventory *inventory;
    struct budget budget;
    struct budget locked;
    struct sim_authority *authority; /* these two are NULL if it stands alone */
    struct directory *directory;

    struct input input;   /* a pipe if sender.input is "pipe", and else a file */
    struct output output; /* a file if receiver.output is "file", a program's if "messages" */
    struct sim_sink *sink;
    uint64_t input_base;   /* where in the stream its input belongs */
    uint64_t odd_byte;     /* this byte of the input, counted from 1, differs */
    uint64_t drop_at;      /* a pipe drops part of a message once it has given this much */
    bool aborts;           /* it fails at its end, as a command may */
    struct span enveloped; /* the batches that start in these bytes of the input have that flag */
    uint64_t broadcast_every; /* so many batches, of one message each, and the first; or 0 */
    /* Sees each batch that reaches the output. A member's has the stream's own marks by then. */
    void (*on_output)(struct sim_node *node, const struct batch *batch);
    uint64_t input_offset;
    uint64_t input_bytes;
    uint64_t output_bytes; /* the offset that it has reached, comparing each byte with the input */
    uint64_t last_payload_ns;
    uint64_t payload_delay_ns; /* for each read or write, on top of the usual */
    uint64_t connect_delay_ns; /* the same, for each connection that it makes to a listener */

    /* What the network has seen. */
    uint64_t message_bytes_in;
    uint64_t pulled_bytes;
    uint64_t pulled_in_place; /* from where the owner had pulled them to */
    uint64_t reordered_pulls;
    uint64_t refused_pulls;
    uint64_t pulling_channels;
    struct sim_level pulls;
    struct sim_level exposures;
    struct sim_level window;
    uint64_t flip_at_byte; /* one bit of this pulled byte, counted from 1, is flipped */
    /* May change what has arrived here, as a faulty network would. */
    void (*garble)(struct sim_node *node, enum sim_traffic traffic, uint8_t *data, size_t bytes);
    uint64_t warmed_bytes; /* of its pools, over all time */
    uint64_t discarded_bytes;
    int listen_error; /* -errno, while it cannot listen */
    int map_error;    /* the same, while it cannot map a pool */
};

struct sim_disk {
    struct sim *sim;
    struct list files;
    struct sim_level writes;
    uint64_t write_count;
    uint64_t durable_write_count; /* of those, the ones that synced themselves */
    uint64_t zeros_count;
    bool spares_durable_writes; /* the failing sync is the next one that is a call of its own */
    uint64_t sync_count;
    uint64_t bytes_in_place; /* written from where they were pulled to */
    uint64_t bytes_read;
    uint64_t bytes_scanned;  /* by brokers' blocking reads, which the above leaves out */
    uint64_t names_listed;   /* by brokers */
    uint64_t read_delay_ns;  /* on top of the usual */
    uint64_t write_delay_ns; /* the same, and one write at a time */
    uint64_t free_at_ns;
    uint64_t failing_write; /* counted from 1 */
    uint64_t failing_sync;
    int sync_error;      /* that it fails with */
    uint64_t read_count; /* by brokers */
    uint64_t failing_read;
    uint64_t failing_read_count; /* from that one on */
    uint64_t call_count;         /* of blocking calls that change something */
    uint64_t failing_call;
    uint64_t fatal_call;
    enum sim_crash fatal_crash;
    uint64_t segments_made;
    uint64_t wall_offset_ns; /* of the clock that files and batches take their times from */
    uint64_t booted_ns;      /* on the simulator's clock */
    uint64_t capacity_bytes;
    uint64_t identity;   /* of its log folder; 0 until a cluster's broker has run on it */
    uint64_t cluster_id; /* that the folder carries, or 0 */
    int create_error;    /* -errno, while no file can be made */
    bool refuses_writes; /* as one does that cannot reserve space */
    bool was_troubled;   /* so a receiver may have been served without a cursor */
};

struct sim_server {
    struct sim *sim;
    struct sim_disk disk;
    unsigned core_count;     /* that brokers started from now on have */
    struct sim_node *broker; /* the latest */
    bool is_off;             /* in a cluster, from a power cut until the next broker starts */
};

/* Every node has a NIC on each. Server s has the address 127.0.s.(i + 1) on rail i. */
struct sim_rail {
    bool is_down;       /* nothing passes, and nobody is told */
    bool drops_payload; /* a pull cuts its channel, as if the MTU were wrong */
    uint64_t dropped_count;
    uint64_t ns_per_kib;  /* for pulls, which then share it in turn; 0 for no limit */
    uint64_t distance_ns; /* that every pull takes on top, however many there are */
    uint64_t free_at_ns;
    uint64_t pulled_bytes;
};

/* How far a log has been read and found sound. */
struct sim_checkpoint {
    uint64_t salt;
    struct shape shape;
    struct log_address address;
    size_t rank; /* of that segment, among those that have been read */
    struct mark mark;
    uint64_t proven;
    bool has_stamps;
};

/* What a power cut is sure to leave of a log. */
struct survivor {
    const char *fault; /* NULL if the log is sound, and each of its bytes is the input's */
    bool exists;
    struct mark first;
    struct mark end;
    bool has_ended;
    uint32_t cursor_count;

    /* A replica's. */
    struct stream_record record;
    bool is_partial;
    uint32_t state_checksum; /* of its cursors, gaps, abort, limits and input */
};

/* When a primary got each message, by its position; 0 where that is not known. */
struct sim_times {
    uint64_t *items;
    uint64_t count;
};

/* One stream's log on one server. */
struct sim_log {
    struct sim_server *server;
    struct sim_stream *stream;
    uint64_t promised; /* the position that the server's brokers have called durable */
    bool has_promised_end;
    bool is_stale; /* yet to be checked */
    struct sim_checkpoint checkpoint;
    uint64_t compared_bytes;

    /* In a cluster. */
    bool is_damaged;       /* by the story, so nothing is asked of it until the cluster is whole */
    bool may_stay_damaged; /* since nobody may ever read that part; a story sets it */
    uint64_t held;         /* what had been promised when it was last in sync */
    struct survivor survivor; /* as it was last read */
    uint64_t read_at_call;    /* its disk's `call_count` then */
    struct sim_times times;
    uint64_t agreed; /* those before this position have been compared with the promise's */
};

/* What a cluster has promised of one stream, and who has to keep that. */
struct sim_promise {
    uint64_t position;
    bool has_end;
    struct sim_times times;
    struct stream_record record; /* the true one, which a restore does not take back */
    struct stream_record stored; /* in etcd */
    bool is_as_restored;         /* no broker has changed that since */
    uint64_t void_before;        /* the version of the last deletion or operator's promotion */
    bool is_inherited;           /* from one log, and not yet on cluster.min_replicas */
    bool is_stale;               /* yet to be checked */
};

struct sim_stream {
    char name[NAME_BYTES];
    uint64_t generator_offset; /* of its first byte, so that no two streams are alike */
    struct sim_node *sender;   /* the latest */
    struct sim_log logs[SIM_SERVERS_MAX];
    struct sim_promise promise;
    bool has_flipped_record; /* on any server, so a batch may have lost its time */
};

struct sim {
    uint64_t seed;
    uint64_t random;
    uint64_t now_ns;
    struct list events;
    struct list listeners;
    struct list exposures;
    struct sim_node nodes[SIM_NODES_MAX];
    unsigned node_count;
    unsigned cut_off[PLACE_COUNT]; /* for each place, those that it cannot reach */
    struct sim_server servers[SIM_SERVERS_MAX];
    unsigned server_count;
    struct sim_disk *disk; /* the first server's */
    struct sim_etcd *etcd; /* NULL unless the servers are a cluster */
    struct sim_stream streams[SIM_STREAMS_MAX];
    unsigned stream_count;
    struct list channels;
    struct sim_rail rails[SIM_RAILS_MAX];
    unsigned rail_count; /* that nodes started from now on have */
    struct sim_sink sinks[SIM_NODES_MAX];
    const struct sim_node *awaited; /* by sim_run_until_done() */
    char settings[1024];
    bool has_key;
    uint64_t job_delay_ns; /* on top of the usual */
    const struct sim_node *running;
    void (*after_step)(struct sim *sim);
    /* Changes a control message on its way, within CHANNEL_MESSAGE_BYTES. Returns its new size. */
    size_t (*tamper)(struct sim *sim, uint8_t *message, size_t bytes);
    bool is_tampered;        /* so that outputs may hold anything */
    struct sim_node *sender; /* the latest of each */
    struct sim_node *broker;
    struct sim_node *receiver;
};

/* sim.c: the clock. */
struct sim_event {
    struct list node;
    struct sim_core *core;
    struct sim_node *at; /* that core's */
    enum sim_hold kind;
    unsigned origin; /* the place that it comes from, so that a partition holds it back; or 0 */
    uint64_t due_ns;
    void (*run)(struct sim_event *event);
    void *subject;
    void *detail;
    size_t bytes;
    uint8_t data[];
};

uint64_t sim_random(struct sim *sim, uint64_t below);
/* Due after a random delay of up to `delay_ns`. */
struct sim_event *sim_schedule(struct sim_core *core, enum sim_hold kind, uint64_t delay_ns,
                               void (*run)(struct sim_event *event), void *subject, size_t bytes);
/* As from another core of the same node: these keep their order. */
void sim_post(struct sim_core *core, void (*run)(struct sim_event *event), void *subject);
void sim_cancel(struct sim *sim, const void *subject);
void sim_init_core(struct sim_core *core);
void sim_run_for(struct sim *sim, uint64_t duration_ns);
void sim_run_steps(struct sim *sim, uint64_t count);
/* Takes one step, or lets a second pass. */
void sim_step(struct sim *sim);
void sim_run_until_done(struct sim *sim, const struct sim_node *node);

static inline void sim_level_add(struct sim_level *level, int change)
{
    level->now += (uint64_t)change;
    level->peak = max_u64(level->peak, level->now);
}

static inline struct sim_core *sim_core_of(struct core *core)
{
    return OWNER_OF(core, struct sim_core, core);
}

static inline struct sim_node *sim_node_of(struct core *core)
{
    return sim_core_of(core)->node;
}

static inline struct sim_log *sim_log_of(struct sim_stream *stream, const struct sim_server *server)
{
    return &stream->logs[server - server->sim->servers];
}

static inline unsigned sim_place_of(const struct sim_server *server)
{
    return 1U << (server - server->sim->servers);
}

static inline bool sim_is_cut_off(const struct sim_node *node, unsigned place)
{
    return node->place != 0 && (node->sim->cut_off[__builtin_ctz(node->place)] & place) != 0;
}

static inline bool sim_is_alive(const struct sim_node *node)
{
    return node != NULL && !node->is_done && !node->is_dead;
}

/* nodes.c: the roles. Settings are KEY=VALUE, with spaces between; the simulator's apply to all. */
struct sim *sim_create(uint64_t seed, const char *format, ...) PRINTF_LIKE(2, 3);
/* Stops every role, and checks that it lets go of everything. */
void sim_destroy(struct sim *sim);
/* A simulation starts with one server. Each has an empty disk and one core at first. */
struct sim_server *sim_add_server(struct sim *sim);
/* Finds a stream, or adds it. */
struct sim_stream *sim_stream_named(struct sim *sim, const char *name);
/* Starts a broker on that server, or a client that dials it. sim_start() takes the first. */
struct sim_node *sim_start_at(struct sim_server *server, enum sim_role role, const char *settings);
struct sim_node *sim_start(struct sim *sim, enum sim_role role, const char *settings);
/* A broker, a receiver that has attached, and a sender that is yet to run. */
void sim_start_pipeline(struct sim *sim);
/* As by SIGTERM; sim_stop() also waits for the exit. */
void sim_signal(struct sim_node *node);
void sim_stop(struct sim_node *node);
void sim_crash(struct sim_node *node, enum sim_crash crash);
/* Runs to the end, and checks that the sender and the receiver did well. */
void sim_finish_stream(struct sim_node *sender, struct sim_node *receiver);
/* The same for the latest of each. */
void sim_finish_pipeline(struct sim *sim);
void sim_expect_exit(struct sim_node *node, int status);
uint64_t sim_counter(const struct sim_node *node, enum counter counter);
/* All that the roles have printed. */
const char *sim_messages(void);
bool sim_has_said(const struct sim_node *node, const char *text);

/* Adds a line of the story's own to those. */
void sim_note(struct sim *sim, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails the test, with what it takes to replay it. */
_Noreturn void sim_fail(const struct sim *sim, const char *format, ...) PRINTF_LIKE(2, 3);

/* broker.c: what brokerd's main() does, on each of the node's cores. */
void sim_broker_start(struct sim_node *node, const struct address_list *rails);
/* As at SIGHUP, with one setting changed from those at the start, or with NULL none. */
void sim_broker_reload(struct sim_node *node, const char *setting);
void sim_broker_stop(struct sim_node *node);
void sim_broker_destroy(struct sim_node *node);

/* payload.c */
void sim_init_payload(struct sim_node *node);
void sim_output_crash(struct sim_node *node, enum sim_crash crash);
bool sim_is_generated(const struct sim_stream *stream, const struct batch *batch);

/* network.c */
extern struct transport sim_transport;
/* Whether it maps, as shm does. A new simulation's does not. */
void sim_allow_maps(bool is_allowed);
/* Each end may or may not be told, and may lose what was on its way. */
void sim_cut_any_link(struct sim *sim);
bool sim_is_landing(struct sim *sim, const void *data);
/* Changes that byte of the input where the node has exposed it, as faulty memory would. */
void sim_flip_exposed(struct sim_node *node, uint64_t offset);
/* Its channels never work again. */
void sim_cut_rail(struct sim *sim, unsigned rail);
/* Packets between these places and those are dropped. A channel that outlasts that goes on. */
void sim_partition(struct sim *sim, unsigned these, unsigned those);
/* The same between these places and all others. */
void sim_isolate(struct sim *sim, unsigned places);
void sim_heal(struct sim *sim);
void sim_network_crash(struct sim_node *node, enum sim_crash crash);

/* maps.c: what nodes have mapped of each other's pools, by the domain that they mapped it in. */
struct mapped_range *sim_maps_add(uint64_t domain, const struct region *region, uint64_t offset,
                                  uint64_t bytes);
void sim_maps_withdraw(uint64_t domain);
/* For a region that its owner unmaps. Returns true if it is mapped, and so will be freed later. */
bool sim_maps_adopt(const struct region *region);
bool sim_is_mapped(const struct buffer *buffer, uint64_t bytes);
bool sim_maps_are_gone(void);

/* disk.c and damage.c */
void sim_disk_init(struct sim_disk *disk, struct sim *sim);
void sim_disk_destroy(struct sim_disk *disk);
void sim_mount_init(struct sim_mount *mount, struct sim_disk *device, struct sim_core *core);
/* Opens the log folder's lock, or makes it. Nothing keeps a second broker out. */
void sim_mount_lock(struct sim_mount *mount);
uint64_t sim_disk_used_bytes(const struct sim_disk *disk);
void sim_disk_crash(struct sim_node *broker, enum sim_crash crash);

enum sim_tamper {
    TAMPER_REMOVE,
    TAMPER_REPLACE, /* by a copy */
    TAMPER_EMPTY,
};

/* What someone does to a file on the first server, behind the broker's back. */
void sim_disk_steal(struct sim *sim, const char *path, enum sim_tamper tampering);
void sim_disk_flip_bit(struct sim *sim, const char *path, uint64_t offset);

enum sim_damage {
    DAMAGE_FLIP_RECORD,     /* one bit, anywhere in the records */
    DAMAGE_CUT_TAIL,        /* the last segment that has records loses some of them */
    DAMAGE_CUT_SEGMENT,     /* so does any one */
    DAMAGE_REMOVE_SEGMENT,  /* any that has records */
    DAMAGE_FLIP_SUPERBLOCK, /* one of its copies */
    DAMAGE_RUIN_SUPERBLOCK, /* both */
    DAMAGE_CUT_SUPERBLOCK,
    DAMAGE_COUNT,
};

/* Damages any server's copy of a stream, durably. Returns false if it has no such file. */
bool sim_log_damage(struct sim_log *log, enum sim_damage damage);
/* Gives a server an empty disk, and so a new identity. A broker that runs there loses power. */
void sim_erase_disk(struct sim_server *server);

/* survivor.c */

/* Reads what is new since the last call, or all if any of what was read then has changed. */
struct survivor sim_log_catch_up(struct sim_log *log);
/* The same, but a fault fails the test. */
struct survivor sim_log_check(struct sim_log *log);
/* Checks all of a log anew; sim_disk_survivor() takes that of "default" on the first server. */
struct survivor sim_log_survivor(struct sim_log *log);
struct survivor sim_disk_survivor(struct sim *sim);

/* promises.c */
/* `peer` is NULL if it had gone before it was accepted. */
void sim_hear(struct sim_node *node, const struct sim_node *peer, uint32_t stream_hash,
              const uint8_t *data, size_t bytes);
/* Has every log checked after this step. */
void sim_doubt_promises(struct sim *sim);
/* Of a broker that stands alone. */
void sim_check_own_promise(struct sim_log *log);
/* For `after_step`. */
void sim_check_promises(struct sim *sim);
