#include "conf/options.h"

#include <string.h>

#include "base/address.h"
#include "base/name.h"
#include "base/path.h"
#include "base/stream_record.h"
#include "conf/cluster.h"
#include "conf/workload.h"
#include "conf/zeromq.h"

static int check_path(const char *text, struct error *err)
{
    return text[0] != '\0' ? 0 : error_set(err, -EINVAL, "it is empty; give a path");
}

static int check_name_or_none(const char *text, struct error *err)
{
    return text[0] != '\0' ? name_check(text, err) : 0;
}

static int check_input(const char *text, struct error *err)
{
    struct zeromq_name name;
    return zeromq_is_named(text) ? zeromq_parse(&name, text, true, err) : check_path(text, err);
}

static int check_output(const char *text, struct error *err)
{
    struct zeromq_name name;
    return zeromq_is_named(text) ? zeromq_parse(&name, text, false, err) : check_path(text, err);
}

static int check_paths(const char *text, unsigned max, const char *what, struct error *err)
{
    unsigned count = path_list_count(text);
    if (count > max)
        return error_set(err, -E2BIG, "give at most %u %s", max, what);
    for (char path[PATH_MAX]; path_list_next(&text, path);) {
        if (path[0] == '\0')
            return count == 1 ? check_path(path, err)
                              : error_set(err, -EINVAL, "one of its items is empty; give a path");
        if (strlen(path) == PATH_MAX - 1)
            return error_set(err, -ENAMETOOLONG, "a path is too long; use a shorter one");
    }
    return 0;
}

static int check_gpus(const char *text, struct error *err)
{
    for (const char *at = text; *text != '\0'; at += 1 + strspn(at + 1, " ")) {
        size_t digits = strspn(at, "0123456789");
        at += digits;
        if (digits == 0 || digits > 2 || (*at != ',' && *at != '\0'))
            return error_set(err, -EINVAL, "give a GPU's number, such as 0");
        if (*at == '\0')
            break;
    }
    return 0;
}

static int check_log_dirs(const char *text, struct error *err)
{
    return check_paths(text, LOG_DIRS_MAX, "folders", err);
}

static int check_key_files(const char *text, struct error *err)
{
    return text[0] == '\0' ? 0 : check_paths(text, KEY_FILES_MAX, "files", err);
}

static int check_identities(const char *text, struct error *err)
{
    for (const char *at = text; *at != '\0'; at += *at == ',') {
        if (strspn(at, "0123456789abcdef") != LOG_DIR_ID_DIGITS ||
            strcspn(at, ",") != LOG_DIR_ID_DIGITS)
            return error_set(err, -EINVAL,
                             "\"%.200s\" is not a folder's identity; write the %d digits that the "
                             "broker gave when it missed the folder, in quotes",
                             at, LOG_DIR_ID_DIGITS);
        at += LOG_DIR_ID_DIGITS;
    }
    return 0;
}

static int check_addresses(const char *text, struct error *err)
{
    struct address_list list;
    return address_parse_list(&list, text, "", err);
}

static int check_addresses_or_none(const char *text, struct error *err)
{
    return text[0] == '\0' ? 0 : check_addresses(text, err);
}

static int check_share(const char *text, struct error *err)
{
    struct share share;
    return option_parse_share(text, &share, err);
}

static int check_from(const char *text, struct error *err)
{
    struct from_conf from;
    return option_parse_from(text, &from, err);
}

static int check_until(const char *text, struct error *err)
{
    struct until_conf until;
    return option_parse_until(text, &until, err);
}

static int check_rotation(const char *text, struct error *err)
{
    struct rotation_conf rotation;
    return option_parse_rotation(text, &rotation, err);
}

#define KEY(key, type_) KEY_AT(key, key, type_)
#define KEY_AT(key, field, type_) \
    .name = #key, .offset = offsetof(struct conf, field), .type = (type_)

#define CORES_HELP                                                                               \
    "CPUs to run on, such as \"2,8-11\", of which the spare ones help with checksums; \"auto\" " \
    "takes those beside the NICs."
#define GPU_HELP                                                                                \
    "The CUDA GPU that has the data, whose nearest rails and cores are used; weir run takes a " \
    "list."
#define CONNECT_HELP "The broker's addresses as seen from here; empty for broker.address."
#define BIND_HELP "Local NICs, one for each rail, such as \"ib0,ib1\"; empty to follow the routes."
#define PULLS_HELP "A stream's pulls in flight, of up to 1MiB each; \"auto\" is 8MiB on each rail."
#define CHANNELS_HELP \
    "Connections that share the pulls, up to 8 on each rail; \"auto\" is 1 on each."

/* clang-format off */
const struct option_def options[] = {
    { KEY(pipeline.stream, OPTION_TEXT), .preset = "default", .check = pattern_check,
      .help = "The name of the stream to send or receive; for sinkd also a pattern, such as \"run-*\"." },
    { KEY(pipeline.network_protocol, OPTION_TEXT), .preset = "tcp",
      .help = "The transport of addresses that name none: verbs, tcp, tls, shm, ofi or ofi+PROVIDER." },
    { KEY(pipeline.total_data_bytes, OPTION_SIZE), .preset = "1GiB", .max = INT64_MAX,
      .help = "How much the generator makes. To set it is to ask srcd for generated data." },
    { KEY(pipeline.verify_checksums, OPTION_SWITCH), .preset = "true",
      .help = "Whether broker and receiver check each message in flight." },
    { KEY_AT(pipeline.peer_timeout, pipeline.peer_timeout_ns, OPTION_TIME), .preset = "10s",
      .min = 100 * MILLISECOND, .max = 86400 * SECOND,
      .help = "How long a peer may be silent before it counts as lost." },
    { KEY_AT(pipeline.reconnect_timeout, pipeline.reconnect_timeout_ns, OPTION_TIME),
      .preset = "60s", .max = INT64_MAX, .word = "forever", .word_value = FOREVER,
      .help = "How long to keep trying to connect or reconnect, or \"forever\"." },
    { KEY(pipeline.poll, OPTION_CHOICE), .preset = "adaptive", .choices = poll_mode_names,
      .help = "Whether an idle core spins on its RDMA queues briefly, never sleeps, or sleeps." },
    { KEY_AT(pipeline.rdma_traffic_class, pipeline.rdma.traffic_class, OPTION_COUNT),
      .preset = "0", .max = UINT8_MAX,
      .help = "The type-of-service byte on verbs, to select a RoCE fabric's lossless class." },
    { KEY_AT(pipeline.rdma_ack_timeout, pipeline.rdma.ack_timeout_ns, OPTION_TIME),
      .preset = "auto", .min = 10 * MICROSECOND, .max = 60 * SECOND, .word = "auto",
      .help = "How long a NIC on verbs waits to send a packet again; \"auto\" is the fabric's." },
    { KEY_AT(pipeline.rdma_relaxed_ordering, pipeline.rdma.relaxed_ordering, OPTION_SWITCH),
      .preset = "true",
      .help = "Whether a NIC on verbs may reorder payload on PCIe, which is slower on some CPUs." },
    { KEY(pipeline.key_file, OPTION_TEXT), .preset = "", .reloads = true,
      .help = "The secret that every peer must prove, made by \"weir keygen\"; empty for none." },
    { KEY(pipeline.trust_network, OPTION_SWITCH), .preset = "false",
      .help = "Whether, without a key, to deal with any host and any user; and whether ZeroMQ may bind beyond loopback." },

    { KEY(sender.input, OPTION_TEXT), .preset = "generate", .check = check_input,
      .help = "A file, a folder, a FIFO, \"-\" for standard input, zmq+pull:ENDPOINT, zmq+sub:ENDPOINT, or \"generate\". srcd generates only if this, pipeline.total_data_bytes or sender.duration is set." },
    { KEY(sender.manifest, OPTION_TEXT), .preset = "",
      .help = "A file that lists the files to send, a path on each line; empty for none." },
    { KEY(sender.exclude, OPTION_LIST), .preset = "", .holds_paths = true,
      .help = "Patterns for what to leave out of a dataset, as rsync's --exclude takes them." },
    { KEY(sender.exclude_file, OPTION_TEXT), .preset = "",
      .help = "A file with such a pattern on each line; empty for none." },
    { KEY(sender.distribution, OPTION_CHOICE), .preset = "partitioned",
      .choices = distribution_names,
      .help = "Whether several senders divide one input, each send all of it, or each have one." },
    { KEY(sender.part, OPTION_TEXT), .preset = "", .check = check_share,
      .help = "This sender's part of a partitioned input, such as \"2/4\"; weir run sets it." },
    { KEY(sender.framing, OPTION_CHOICE), .preset = "bytes", .choices = framing_names,
      .help = "Where the input is cut into messages." },
    { KEY(sender.on_eof, OPTION_CHOICE), .preset = "end", .choices = on_eof_names,
      .help = "Whether the end of the input ends the stream. ZeroMQ always keeps it open." },
    { KEY(sender.buffer, OPTION_SIZE), .preset = "0", .max = INT64_MAX,
      .help = "Memory beyond the window that takes a pipe's bytes while the broker is away." },
    { KEY_AT(sender.linger, sender.linger_ns, OPTION_TIME), .preset = "5ms", .max = 3600 * SECOND,
      .help = "How long bytes from a pipe wait for their batch to fill." },
    { KEY(sender.rate, OPTION_RATE), .preset = "unlimited", .min = 1, .max = INT64_MAX,
      .word = "unlimited", .word_value = UNLIMITED,
      .help = "The pace of the input, such as \"2GiB/s\". Latency then counts from the due time." },
    { KEY(sender.burst, OPTION_SIZE), .preset = "0", .max = INT64_MAX,
      .help = "With a rate, how much is due at once; 0 for a batch at a time." },
    { KEY_AT(sender.duration, sender.duration_ns, OPTION_TIME), .preset = "forever",
      .min = MILLISECOND, .max = INT64_MAX, .word = "forever", .word_value = FOREVER,
      .help = "Generated input ends after this long, or sooner if total_data_bytes is set." },
    { KEY(sender.size_distribution, OPTION_CHOICE), .preset = "fixed",
      .choices = size_distribution_names,
      .help = "Whether generated messages all have message_size, or vary up to it." },
    { KEY(sender.size_min, OPTION_SIZE), .preset = "1", .min = 1, .max = MESSAGE_BYTES_MAX,
      .help = "The smallest message, where sizes vary." },
    { KEY(sender.size_median, OPTION_SIZE), .preset = "auto", .min = 1, .max = MESSAGE_BYTES_MAX,
      .word = "auto", .word_value = 0,
      .help = "Of lognormal sizes, which reach message_size at three sigmas; \"auto\" is 1/8 of it." },
    { KEY(sender.connect, OPTION_LIST), .preset = "", .check = check_addresses_or_none,
      .help = CONNECT_HELP },
    { KEY(sender.bind, OPTION_LIST), .preset = "", .help = BIND_HELP },
    { KEY(sender.address, OPTION_LIST), .preset = "", .check = check_addresses_or_none,
      .help = "Where receivers pull from in passthrough; empty for a free port on each rail." },
    { KEY(sender.cores, OPTION_LIST), .preset = "auto", .help = CORES_HELP },
    { KEY(sender.gpu, OPTION_LIST), .preset = "", .check = check_gpus, .help = GPU_HELP },

    { KEY(sender_to_broker.message_size, OPTION_SIZE), .preset = "1MiB",
      .min = 1, .max = MESSAGE_BYTES_MAX,
      .help = "The size that the input is cut into; for lines and length_prefixed, the limit." },
    { KEY(sender_to_broker.messages_per_batch, OPTION_COUNT), .preset = "4",
      .min = 1, .max = BATCH_MESSAGES_MAX,
      .help = "Messages in a full batch." },
    { KEY(sender_to_broker.max_concurrent_batches, OPTION_COUNT), .preset = "8",
      .min = 1, .max = WINDOW_MAX,
      .help = "The window: batches offered and not yet acknowledged." },
    { KEY(sender_to_broker.transfer_mode, OPTION_CHOICE), .preset = "auto",
      .choices = transfer_mode_names,
      .help = "How payload reaches the broker; \"auto\" inlines small batches, and has the rest pulled." },
    { KEY(sender_to_broker.channels, OPTION_COUNT), .preset = "auto", .min = 1, .max = CHANNELS_MAX,
      .word = "auto", .word_value = 0, .help = CHANNELS_HELP },

    { KEY(broker.name, OPTION_TEXT), .preset = "", .check = check_name_or_none,
      .help = "What its cluster calls this broker; empty for the host's name." },
    { KEY(broker.address, OPTION_LIST), .preset = "127.0.0.1:7470", .check = check_addresses,
      .help = "Where the broker listens: [scheme://]host:port, or a list of them." },
    { KEY(broker.advertise, OPTION_LIST), .preset = "", .check = check_addresses_or_none,
      .help = "Where the rest of its cluster reaches this broker; empty for broker.address." },
    { KEY(broker.log_dir, OPTION_LIST), .preset = "weir-log", .check = check_log_dirs,
      .holds_paths = true,
      .help = "The folder of the log, which is created if need be; or a list of folders that exist, one on each disk." },
    { KEY(broker.lost_log_dirs, OPTION_LIST), .preset = "", .check = check_identities,
      .help = "The identities of log folders that are gone for good, with their streams." },
    { KEY(broker.extra_key_files, OPTION_LIST), .preset = "", .check = check_key_files,
      .holds_paths = true, .reloads = true,
      .help = "Keys that are as good as pipeline.key_file, such as one that is replacing it." },
    { KEY(broker.read_key_files, OPTION_LIST), .preset = "", .check = check_key_files,
      .holds_paths = true, .reloads = true,
      .help = "Keys whose holders may receive, list and stat, but neither send nor change a stream." },
    { KEY(broker.ack_timing, OPTION_CHOICE), .preset = "ack_on_persist",
      .choices = ack_timing_names,
      .help = "When the sender may reuse a buffer." },
    { KEY(broker.forward_strategy, OPTION_CHOICE), .preset = "reuse_after_persist",
      .choices = forward_strategy_names,
      .help = "When receivers are offered a batch, and from where." },
    { KEY(broker.passthrough_persist, OPTION_SWITCH), .preset = "true",
      .help = "Whether passthrough also writes the log." },
    { KEY(broker.passthrough_receivers, OPTION_COUNT), .preset = "1",
      .min = 1, .max = RECEIVERS_MAX,
      .help = "Receivers that must attach before passthrough starts." },
    { KEY(broker.concurrent_rdma_pulls, OPTION_COUNT), .preset = "auto", .min = 1, .max = PULLS_MAX,
      .word = "auto", .word_value = 0, .reloads = true, .help = PULLS_HELP },
    { KEY(broker.concurrent_writes, OPTION_COUNT), .preset = "8", .min = 1, .max = WRITES_MAX,
      .help = "Log writes in flight for each stream." },
    { KEY(broker.io_engine, OPTION_CHOICE), .preset = "auto", .choices = io_engine_names,
      .help = "How the log is written; \"auto\" prefers io_uring." },
    { KEY(broker.segment_size, OPTION_SIZE), .preset = "256MiB", .min = 64 * KIB, .max = 64 * GIB,
      .help = "The size that log files grow to; raised where one batch needs more." },
    { KEY(broker.retention.bytes, OPTION_SIZE), .preset = "unlimited", .min = 1, .max = INT64_MAX,
      .word = "unlimited", .word_value = UNLIMITED, .reloads = true,
      .help = "A stream's oldest segments are deleted while it is larger than this." },
    { KEY_AT(broker.retention.age, broker.retention.age_ns, OPTION_TIME), .preset = "forever",
      .min = MILLISECOND, .max = INT64_MAX, .word = "forever", .word_value = FOREVER, .reloads = true,
      .help = "A segment is deleted this long after its last write, counted while the host is up." },
    { KEY(broker.retention.total_bytes, OPTION_SIZE), .preset = "unlimited", .min = 1,
      .max = INT64_MAX, .word = "unlimited", .word_value = UNLIMITED, .reloads = true,
      .help = "A log folder's oldest finished streams are removed while it holds more than this." },
    { KEY(broker.retention.wait_for_receivers, OPTION_CHOICE), .preset = "known",
      .choices = retention_wait_names, .reloads = true,
      .help = "Whether retention waits for every cursor; with none, only true keeps everything." },
    { KEY(broker.memory_limit, OPTION_SIZE), .preset = "auto", .min = MIB, .max = INT64_MAX,
      .word = "auto", .word_value = 0, .reloads = true,
      .help = "The most that all streams' pools may take; \"auto\" is 3/4 of the host's memory, or of the cgroup's limit." },
    { KEY(broker.cores, OPTION_LIST), .preset = "auto", .help = CORES_HELP },

    { KEY(broker_to_receiver.message_size, OPTION_SIZE),
      .follows = "sender_to_broker.message_size", .min = 1, .max = MESSAGE_BYTES_MAX,
      .help = "With messages_per_batch, the bytes in a full batch. Messages are never cut." },
    { KEY(broker_to_receiver.messages_per_batch, OPTION_COUNT),
      .follows = "sender_to_broker.messages_per_batch", .min = 1, .max = BATCH_MESSAGES_MAX,
      .help = "Messages of that size in a full batch." },
    { KEY(broker_to_receiver.max_concurrent_batches, OPTION_COUNT),
      .follows = "sender_to_broker.max_concurrent_batches", .min = 1, .max = WINDOW_MAX,
      .help = "The window: batches offered and not yet written out." },
    { KEY(broker_to_receiver.transfer_mode, OPTION_CHOICE),
      .follows = "sender_to_broker.transfer_mode", .choices = transfer_mode_names,
      .help = "How payload in the broker's memory reaches the receiver." },
    { KEY(broker_to_receiver.channels, OPTION_COUNT),
      .follows = "sender_to_broker.channels", .min = 1, .max = CHANNELS_MAX,
      .word = "auto", .word_value = 0, .help = CHANNELS_HELP },

    { KEY(receiver.name, OPTION_TEXT), .preset = "default", .check = name_check,
      .help = "The name that the broker knows this receiver by." },
    { KEY(receiver.output, OPTION_TEXT), .preset = "discard", .check = check_output,
      .help = "\"discard\", a file, a folder, a FIFO, \"-\" for standard output, zmq+push:ENDPOINT or zmq+pub:ENDPOINT." },
    { KEY(receiver.unpack, OPTION_SWITCH), .preset = "false",
      .help = "Whether an output that is no folder is the one file that several senders divide." },
    { KEY(receiver.overwrite, OPTION_SWITCH), .preset = "false",
      .help = "Whether a file that this receiver did not begin may be replaced." },
    { KEY(receiver.owners, OPTION_SWITCH), .preset = "false",
      .help = "Whether a dataset's entries get their source's user and group, by number. It needs root." },
    { KEY(receiver.from, OPTION_TEXT), .preset = "resume", .check = check_from,
      .takes_number = true,
      .help = "Where to start: \"resume\" at the cursor, \"start\", the \"oldest\" that is kept, "
              "\"end\", a position, an ISO 8601 time, or an age such as \"-10min\"." },
    { KEY(receiver.until, OPTION_TEXT), .preset = "never", .check = check_until,
      .takes_number = true,
      .help = "The position, time or age to stop before; with \"never\", at the stream's end." },
    { KEY(receiver.framing, OPTION_CHOICE), .preset = "auto", .choices = receiver_framing_names,
      .help = "How the output shows where messages end; \"auto\" is as the sender's input did." },
    { KEY(receiver.rotate, OPTION_LIST), .preset = "", .check = check_rotation,
      .help = "The size or age, or both, at which the next output file starts; empty for never." },
    { KEY(receiver.lag, OPTION_CHOICE), .preset = "catch_up", .choices = lag_policy_names,
      .help = "When this receiver is slow: read the log, hold the sender back, or drop data." },
    { KEY(receiver.max_streams, OPTION_COUNT), .preset = "16", .min = 1, .max = 512,
      .help = "How many of a pattern's streams sinkd receives at once." },
    { KEY(receiver.group, OPTION_TEXT), .preset = "", .check = check_name_or_none,
      .help = "Receivers of one group share the stream's messages; empty for none." },
    { KEY_AT(receiver.lease_timeout, receiver.lease_timeout_ns, OPTION_TIME), .preset = "60s",
      .min = 10 * MILLISECOND, .max = INT64_MAX, .word = "forever", .word_value = FOREVER,
      .help = "How long a member may hold messages without progress, before others get them." },
    { KEY(receiver.max_attempts, OPTION_COUNT), .preset = "5", .min = 1, .max = ATTEMPTS_MAX,
      .help = "How often members may fail at one message before it is parked." },
    { KEY(receiver.concurrent_rdma_pulls, OPTION_COUNT), .preset = "auto",
      .min = 1, .max = PULLS_MAX, .word = "auto", .word_value = 0, .help = PULLS_HELP },
    { KEY(receiver.connect, OPTION_LIST), .preset = "", .check = check_addresses_or_none,
      .help = CONNECT_HELP },
    { KEY(receiver.bind, OPTION_LIST), .preset = "", .help = BIND_HELP },
    { KEY(receiver.cores, OPTION_LIST), .preset = "auto", .help = CORES_HELP },
    { KEY(receiver.gpu, OPTION_LIST), .preset = "", .check = check_gpus, .help = GPU_HELP },

    { KEY(cluster.etcd, OPTION_LIST), .preset = "", .check = etcd_check_urls,
      .help = "The URLs of etcd, such as \"http://10.0.0.9:2379\"; with none, a broker stands alone." },
    { KEY(cluster.prefix, OPTION_TEXT), .preset = "/weir/", .check = etcd_check_prefix,
      .help = "What the cluster's keys in etcd start with; another prefix is another cluster." },
    { KEY(cluster.etcd_ca_file, OPTION_TEXT), .preset = "",
      .help = "The PEM file that vouches for an https:// etcd; empty for the system's authorities." },
    { KEY(cluster.etcd_cert_file, OPTION_TEXT), .preset = "",
      .help = "The PEM certificate that a broker shows to etcd; empty for none." },
    { KEY(cluster.etcd_key_file, OPTION_TEXT), .preset = "",
      .help = "The PEM key of that certificate." },
    { KEY(cluster.brokers, OPTION_LIST), .preset = "", .check = check_addresses_or_none,
      .help = "For clients: a few of a cluster's brokers to ask, each by one address." },
    { KEY(cluster.replicas, OPTION_COUNT), .preset = "3", .min = 1, .max = REPLICAS_WANTED_MAX,
      .help = "How many brokers of a cluster keep each stream." },
    { KEY(cluster.min_replicas, OPTION_COUNT), .preset = "2", .min = 1, .max = REPLICAS_WANTED_MAX,
      .help = "With fewer replicas in sync, a sender waits. It is never above cluster.replicas." },
    { KEY_AT(cluster.lag_timeout, cluster.lag_timeout_ns, OPTION_TIME),
      .follows = "pipeline.peer_timeout", .min = 100 * MILLISECOND, .max = 86400 * SECOND,
      .help = "How long a follower may hold a stream's acks back before it is out of sync." },
    { KEY_AT(cluster.replace_after, cluster.replace_after_ns, OPTION_TIME), .preset = "10min",
      .max = INT64_MAX, .word = "forever", .word_value = FOREVER,
      .help = "How long a replica may be away before another broker takes its place." },

    { KEY(workload.mix, OPTION_LIST), .preset = "", .check = workload_check_mix,
      .help = "For weir run: operations on objects with their weights, such as \"put:30,get:40,list:5,stat:20,delete:5\"; empty to move streams." },
    { KEY(workload.object_size, OPTION_TEXT), .preset = "64KiB", .check = workload_check_sizes,
      .takes_number = true,
      .help = "The size of a mix's objects: one size, uniform:MIN:MAX, or lognormal:MEAN:DEVIATION[:MIN:MAX]." },
    { KEY(workload.concurrency, OPTION_COUNT), .preset = "16", .min = 1, .max = 1024,
      .help = "How many operations of a mix each host has under way." },
    { KEY(workload.prepare, OPTION_LIST), .preset = "100", .check = workload_check_prepare,
      .takes_number = true,
      .help = "How many objects each host makes before a mix starts." },
    { KEY(workload.target, OPTION_TEXT), .preset = "broker",
      .help = "Where a mix keeps its objects: \"broker\", file:///FOLDER, or direct:///FOLDER for O_DIRECT." },
    { KEY_AT(workload.duration, workload.duration_ns, OPTION_TIME), .preset = "10s",
      .min = MILLISECOND, .max = INT64_MAX, .word = "forever", .word_value = FOREVER,
      .help = "How long a mix lasts after the warm-up. Unless it is set, workload.operations lifts it." },
    { KEY(workload.operations, OPTION_COUNT), .preset = "unlimited", .min = 1, .max = INT32_MAX,
      .word = "unlimited", .word_value = OPERATIONS_UNLIMITED,
      .help = "A mix ends once each host has done this many operations after the warm-up." },
};
/* clang-format on */

const size_t option_count = COUNT_OF(options);

_Static_assert(COUNT_OF(options) <= OPTIONS_MAX, "raise OPTIONS_MAX");

const struct option_def *option_find(const char *key)
{
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(options[i].name, key) == 0)
            return &options[i];
    return NULL;
}

void options_print_help(FILE *out)
{
    for (const struct option_def *option = options; option < options + option_count; option++) {
        if (option->follows != NULL)
            fprintf(out, "%s (default: %s)\n", option->name, option->follows);
        else
            fprintf(out, "%s (default: \"%s\")\n", option->name, option->preset);
        fprintf(out, "    %s\n", option->help);
        if (option->reloads)
            fprintf(out, "    " OPTION_RELOAD_HELP "\n");
        for (const char *const *word = option->choices; word != NULL && *word != NULL; word++)
            fprintf(out, "%s%s%s", word == option->choices ? "    One of: " : "", *word,
                    word[1] == NULL ? ".\n" : ", ");
    }
}
