#include "weir/log/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "base/envelope.h"
#include "reactor/files.h"
#include "store/scan.h"
#include "weir/common/command.h"

static const char usage[] =
    "Usage: weir log list DIR\n"
    "       weir log verify DIR\n"
    "       weir log cat [--from oldest] [--framing bytes] DIR STREAM\n"
    "Reads the log folder DIR, or several with commas between. It changes nothing, and needs no\n"
    "broker.\n\n"
    "  list    each stream's state and size\n"
    "  verify  check every record and every message's checksum\n"
    "  cat     write a stream's payload to standard output, checking them on the way\n\n"
    "      --from start|oldest  cat from position 0, which must be kept (the default), or from\n"
    "                           the oldest message that retention has left\n"
    "      --framing auto|bytes|length_prefixed\n"
    "                           cat as the stream was sent (the default), or with or without\n"
    "                           each message's length before it\n\n"
    "Example:\n  weir log cat weir-log default | cmp - run.dat\n\n"
    "Exit status: 0 done, 1 damage, a deleted start or a failed read, 2 bad usage,\n"
    "3 what cat wrote has a gap, or the stream was aborted.\n";

enum {
    FLAG_FROM = FLAG_OWN,
    FLAG_FRAMING,
};

struct summary {
    struct disk *disk;
    const char *log_dir;   /* as it was given */
    char folder[PATH_MAX]; /* the one of those that is being read */
    int (*inspect)(struct summary *summary, struct scan *scan, const char *stream,
                   struct error *err);
    bool takes_oldest;
    const char *framing;
    unsigned stream_count;
    bool is_incomplete;
    int exit_status;
};

static const char *state_of(const struct scan *scan)
{
    if (scan->superblock.extension.abort.by != ABORTED_BY_NOBODY)
        return "aborted";
    return scan->superblock.has_ended ? "ended" : "open";
}

/* A replica alone does not show how much of it was acknowledged, nor that it has all that was. */
static void print_replica(const struct scan *scan, const char *stream)
{
    const struct replica_state *state = &scan->superblock.extension.replica;
    if (!superblock_is_of_replica(&scan->superblock))
        return;
    printf("%s: one of %u replicas, %u in sync, in epoch %" PRIu64
           "; acknowledged at least to %s%s\n",
           stream, state->record.count, stream_record_count_in_sync(&state->record),
           state->record.epoch, format_mark(state->committed).text,
           state->is_partial ? "; partial, so it may lack what was acknowledged" : "");
}

static int describe_damage(const struct scan *scan, struct error *err)
{
    if (scan->lost_from.position >= scan->mark.position)
        return error_set(err, -EBADMSG, "damaged: a record without messages, at position %" PRIu64,
                         scan->mark.position);
    return error_set(err, -EBADMSG, "damaged: %s are lost",
                     format_span(scan->lost_from, scan->mark).text);
}

static int list_stream(struct summary *summary, struct scan *scan, const char *stream,
                       struct error *err)
{
    scan_seek_tail(scan);
    for (int item = 0; (item = scan_next(scan, err)) != SCAN_OVER;)
        if (item < 0)
            return item;
    const struct replica_state *state = &scan->superblock.extension.replica;
    printf("%-24s %-7s %14" PRIu64 " %18" PRIu64 " %9zu", stream, state_of(scan),
           scan->mark.position, scan->mark.offset, scan->segment_count);
    if (superblock_is_of_replica(&scan->superblock))
        printf("  %sreplica, epoch %" PRIu64, state->is_partial ? "partial " : "",
               state->record.epoch);
    putchar('\n');
    return 0;
}

static int verify_stream(struct summary *summary, struct scan *scan, const char *stream,
                         struct error *err)
{
    unsigned damaged_count = 0;
    for (int item = 0; (item = scan_next(scan, err)) != SCAN_OVER;) {
        if (item < 0)
            return item;
        if (item == SCAN_DAMAGE) {
            describe_damage(scan, err);
            printf("%s: %s\n", stream, err->text);
            damaged_count++;
        }
    }
    print_replica(scan, stream);
    if (damaged_count > 0)
        return error_set(err, -EBADMSG, "damaged in %u place%s; %s", damaged_count,
                         plural(damaged_count),
                         superblock_is_of_replica(&scan->superblock)
                             ? "its broker repairs that from another replica once it reads it; to "
                               "replace this one now, run \"weir cluster drain\" for that broker"
                             : "restore it from a copy, or delete the stream and send it anew");
    char kept[sizeof(struct position_text) + 32] = "";
    if (scan->superblock.first.position > 0)
        text_format(kept, sizeof(kept), ", kept from %s", format_mark(scan->superblock.first).text);
    printf("%s: ok, %s, %" PRIu64 " messages, %" PRIu64 " bytes%s%s\n", stream, state_of(scan),
           scan->mark.position, scan->mark.offset, kept,
           scan->is_torn ? ", and then a tail that is torn or still being written" : "");
    const struct gap_list *gaps = &scan->superblock.extension.gaps;
    for (uint64_t i = 0; i < gaps->count; i++)
        printf("%s: its input has %s\n", stream, format_gap(&gaps->items[i]).text);
    return 0;
}

static int write_out(const void *data, uint64_t bytes, struct error *err)
{
    if (fwrite(data, 1, bytes, stdout) == bytes)
        return 0;
    return error_system(err, -errno, "cannot write standard output");
}

static int write_batch(const struct batch *batch, bool is_prefixed, struct error *err)
{
    const uint8_t *data = extent_data(&batch->extents[0]);
    if (!is_prefixed && !batch->has_envelopes)
        return write_out(data, batch->bytes, err);
    for (uint32_t i = 0; i < batch->count; data += batch->table[i++].bytes) {
        struct envelope envelope;
        if (envelope_of_message(&envelope, batch, i, data, err) < 0)
            return error_code(err);
        const uint32_t bytes = (uint32_t)envelope.payload_bytes;
        if ((is_prefixed && write_out(&bytes, sizeof(bytes), err) < 0) ||
            write_out(data, bytes, err) < 0)
            return error_code(err);
    }
    return 0;
}

/* Returns whether what was written out from `start` on has a gap, or ends in an abort. */
static bool report_losses(const struct scan *scan, const char *stream, uint64_t start)
{
    const struct gap_list *gaps = &scan->superblock.extension.gaps;
    const struct abort_reason *reason = &scan->superblock.extension.abort;
    const struct gap *first = gap_list_find(gaps, gap_list_counts_from(gaps, start));
    for (const struct gap *gap = first; gap != NULL && gap < gaps->items + gaps->count; gap++)
        diag_error("stream %s: it is incomplete: it has %s", stream, format_gap(gap).text);
    if (reason->by != ABORTED_BY_NOBODY)
        diag_error("stream %s: it is incomplete: %s aborted it at %s: %s", stream,
                   abort_reason_author(reason), format_mark(scan->mark).text, reason->text);
    return first != NULL || reason->by != ABORTED_BY_NOBODY;
}

static int cat_stream(struct summary *summary, struct scan *scan, const char *stream,
                      struct error *err)
{
    uint64_t start = scan->mark.position;
    const char *framing = strcmp(summary->framing, "auto") != 0
                              ? summary->framing
                              : framing_names[scan->superblock.origin.framing];
    bool is_prefixed = strcmp(framing, framing_names[FRAMING_LENGTH_PREFIXED]) == 0;
    if (scan->mark.position > 0)
        diag_info("stream %s: retention has deleted all before %s", stream,
                  format_mark(scan->mark).text);
    for (int item = 0; (item = scan_next(scan, err)) != SCAN_OVER;) {
        if (item < 0)
            return item;
        if (item == SCAN_DAMAGE && scan->lost_from.position == scan->mark.position)
            continue;
        if (item == SCAN_DAMAGE)
            return describe_damage(scan, err);
        if (write_batch(&scan->batch, is_prefixed, err) < 0)
            return error_code(err);
    }
    if (!scan->superblock.has_ended)
        diag_warning("stream %s has not ended; this is what it holds up to %s", stream,
                     format_mark(scan->mark).text);
    summary->is_incomplete = report_losses(scan, stream, start);
    return 0;
}

static int check_start(const struct summary *summary, const struct scan *scan, struct error *err)
{
    if (summary->inspect != cat_stream || summary->takes_oldest || scan->mark.position == 0)
        return 0;
    return error_set(err, -ESTALE, "retention has deleted %s; for what is kept, add --from oldest",
                     format_span((struct mark){ 0 }, scan->mark).text);
}

static int report(struct error *err, int exit_status)
{
    if (err->code == -EACCES)
        text_append(err->text, sizeof(err->text),
                    "; only the broker's user and root can read a log, so run this as either");
    return error_report(err, exit_status);
}

/* Whatever holds no stream, such as lost+found, is passed over. */
static void visit(const char *name, void *context)
{
    struct summary *summary = context;
    struct folder folder;
    struct scan scan;
    struct error err;
    if (name_check(name, &err) < 0)
        return;
    int status = folder_init(&folder, summary->disk, summary->folder, name, &err);
    if (status == 0 && (status = scan_open(&scan, &folder, &err)) == -ENOENT)
        return;
    if (summary->stream_count++ == 0 && summary->inspect == list_stream)
        printf("%-24s %-7s %14s %18s %9s\n", "STREAM", "STATE", "MESSAGES", "BYTES", "SEGMENTS");
    if (status == 0) {
        if ((status = check_start(summary, &scan, &err)) == 0)
            status = summary->inspect(summary, &scan, name, &err);
        scan_close(&scan);
    }
    if (status < 0) {
        fflush(stdout);
        error_format_prefix(&err, "stream %s", name);
        summary->exit_status = report(&err, EXIT_FAILURE);
    }
}

static int check_only_copy(struct summary *summary, const char *list, const char *stream,
                           struct error *err)
{
    char first[PATH_MAX] = "";
    for (char path[PATH_MAX]; path_list_next(&list, path);) {
        struct folder folder;
        if (folder_init(&folder, summary->disk, path, stream, err) < 0 ||
            folder_is_taken(&folder) <= 0)
            continue;
        if (first[0] != '\0')
            return error_set(err, -EEXIST, "stream %s is in both %s and %s; give only one of them",
                             stream, first, path);
        memcpy(first, path, sizeof(first));
    }
    return 0;
}

/* A name that is a folder's as a whole is no list. */
static int visit_folders(struct summary *summary, const char *stream, struct error *err)
{
    char one[2 * PATH_MAX] = "";
    path_list_add(one, sizeof(one), summary->log_dir);
    const char *list = path_is_folder(summary->log_dir) ? one : summary->log_dir;
    if (stream != NULL && check_only_copy(summary, list, stream, err) < 0)
        return error_code(err);
    while (path_list_next(&list, summary->folder)) {
        int status = 0;
        if (stream != NULL)
            visit(stream, summary);
        else
            status = summary->disk->ops->list(summary->disk, summary->folder, visit, summary);
        if (status < 0)
            return error_system(err, status, "cannot read the log folder %s", summary->folder);
    }
    return 0;
}

static int run_summary(struct summary *summary, const char *stream)
{
    struct error err;
    if (visit_folders(summary, stream, &err) < 0)
        return report(&err, EXIT_USAGE);
    if (summary->stream_count == 0 && stream != NULL) {
        diag_error("%s holds no stream \"%s\"; \"weir log list\" shows what it holds",
                   summary->log_dir, stream);
        return EXIT_USAGE;
    }
    if (summary->stream_count == 0) {
        diag_warning("%s holds no stream; give the folder that was broker.log_dir",
                     summary->log_dir);
        /* Having checked nothing must not pass for a clean bill of health. */
        return summary->inspect == verify_stream ? EXIT_USAGE : EXIT_SUCCESS;
    }
    return summary->exit_status != EXIT_SUCCESS
               ? summary->exit_status
               : command_flush(summary->is_incomplete ? EXIT_INCOMPLETE : EXIT_SUCCESS);
}

int log_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "from", required_argument, NULL, FLAG_FROM },
        { "framing", required_argument, NULL, FLAG_FRAMING },
        COMMON_FLAGS,
    };
    static const struct {
        const char *name;
        int operands;
        int (*inspect)(struct summary *summary, struct scan *scan, const char *stream,
                       struct error *err);
    } actions[] = { { "list", 1, list_stream },
                    { "verify", 1, verify_stream },
                    { "cat", 2, cat_stream } };
    struct summary summary = { .framing = "auto" };
    const char *from = "start";
    for (int flag = 0; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag != FLAG_FROM && flag != FLAG_FRAMING)
            return flags_finish(flag, argv, usage);
        *(flag == FLAG_FROM ? &from : &summary.framing) = optarg;
    }
    summary.takes_oldest = strcmp(from, "oldest") == 0;
    if (!summary.takes_oldest && strcmp(from, "start") != 0)
        return flags_mistake("--from takes start or oldest");
    if (strcmp(summary.framing, "auto") != 0 && strcmp(summary.framing, "bytes") != 0 &&
        strcmp(summary.framing, "length_prefixed") != 0)
        return flags_mistake("--framing takes auto, bytes or length_prefixed");
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (argc - optind != 1 + actions[i].operands || strcmp(argv[optind], actions[i].name) != 0)
            continue;
        summary.log_dir = argv[optind + 1];
        summary.inspect = actions[i].inspect;
        struct error err;
        if (files_create(&summary.disk, NULL, ENGINE_THREADS, false, &err) < 0)
            return error_report(&err, EXIT_FAILURE);
        int status = run_summary(&summary, argv[optind + 2]);
        files_destroy(summary.disk);
        return status;
    }
    return flags_mistake("write weir log list DIR, weir log verify DIR or weir log cat DIR STREAM");
}
