#include "payload/dataset/unpacker.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/envelope.h"
#include "base/file.h"
#include "payload/dataset/extraction.h"
#include "payload/dataset/notes.h"
#include "payload/dataset/placed.h"
#include "payload/dataset/ranges.h"
#include "payload/outfile.h"
#include "payload/outmode.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define WAITING_ITEMS_MAX 32768
#define START_OVER "start again with receiver.from = start"

/* In a bookmark, where a file has its identity, its first position and its series. */
#define UNNAMED_FOLDER 2
#define AFTER_END 1
#define HAS_ITEMS 1

struct unpacker {
    struct output output;
    struct core *core;
    const struct conf *conf;
    struct tree tree;
    struct staging_folder staging;
    pthread_mutex_t commit_lock;
    /* The worker's. */
    uint64_t identity;
    struct id stream;
    struct content content;
    struct extraction extraction;
    struct mark mark; /* that the extraction has reached, which after a restart is ahead */
    /* The flush's. */
    struct list items;
    struct placed_index placed;
    int unfinished_fd; /* of the file that the checkpoint lies in, or -1 */
    struct checkpoint *checkpoint;
    struct error flush_error;
};

static struct unpacker *unpacker_of(struct output *output)
{
    return OWNER_OF(output, struct unpacker, output);
}

static int refuse_tail(const struct unpacker *unpacker, struct mark mark, struct error *err)
{
    return error_set(err, -ERROR_CONFLICT,
                     "%s does not hold what came before %s; set receiver.from = start for the "
                     "whole stream",
                     unpacker->output.name, format_mark(mark).text);
}

static int open_tree(struct unpacker *unpacker, struct content content, struct error *err)
{
    struct tree *tree = &unpacker->tree;
    const char *name = unpacker->extraction.only_name;
    uint64_t identity = 0;
    if (tree_open(tree, outmode_of_folder(tree->path, content), err) < 0 ||
        staging_folder_open(&unpacker->staging, tree, unpacker->conf, err) < 0)
        return error_code(err);
    int status = file_identity(tree->fd, &identity);
    if (status < 0)
        return error_system(err, status, "cannot examine %s", tree->path);
    unpacker->identity = ((identity ^ (name != NULL ? name_hash(name) : 0)) | 1ULL << 63) & ~1ULL;
    unpacker->content = content;
    unpacker->extraction.allowed = outmode_of_entries(tree->fd, content);
    return 0;
}

/* A copy of the folder will do, since the checkpoint and the list vouch for what it holds. */
static int resume(struct unpacker *unpacker, const struct checkpoint *saved, struct error *err)
{
    unpacker->mark = saved->mark;
    if (extraction_restore(&unpacker->extraction, saved, err) < 0) {
        error_format_prefix(err, "cannot resume, so " START_OVER);
        err->code = err->code == -ENOENT || err->code == -ENODATA ? -ERROR_CONFLICT : err->code;
    } else if (placed_check(&unpacker->staging, err) == -ESTALE) {
        err->code = -ERROR_CONFLICT;
    }
    return err->code;
}

/* Once the staging folder has gone, only the cursor says that this is the folder that got it all.
 */
static bool has_had_all(const struct unpacker *unpacker, const struct bookmark *bookmark)
{
    const char *name = unpacker->extraction.only_name;
    bool is_unnamed = bookmark->file_identity == UNNAMED_FOLDER;
    if (bookmark->file_position != AFTER_END ||
        (!is_unnamed && bookmark->file_identity != unpacker->identity))
        return false;
    if (name != NULL)
        return faccessat(unpacker->tree.fd, name, F_OK, 0) == 0;
    return (!is_unnamed && bookmark->series != HAS_ITEMS) ||
           !tree_holds_only(&unpacker->tree, unpacker->staging.name);
}

static int go_on(struct unpacker *unpacker, const struct output_start *start, struct error *err)
{
    const struct bookmark *bookmark = &start->bookmark;
    struct extraction *extraction = &unpacker->extraction;
    struct checkpoint *saved = NULL;
    if (staging_folder_load(&unpacker->staging, &saved, err) < 0)
        return error_code(err);
    bool is_other =
        bookmark->file_identity != unpacker->identity && bookmark->file_identity != UNNAMED_FOLDER;
    bool is_saved =
        saved != NULL && !(is_other && extraction->only_name != NULL) &&
        (saved->mark.position > start->mark.position || mark_equal(saved->mark, start->mark));
    int status = is_saved                          ? resume(unpacker, saved, err)
                 : has_had_all(unpacker, bookmark) ? 0
                                                   : refuse_tail(unpacker, start->mark, err);
    free(saved);
    if (status < 0)
        return status;
    extraction->has_items |=
        bookmark->series == HAS_ITEMS || bookmark->file_identity == UNNAMED_FOLDER;
    if (!is_saved) {
        unpacker->identity = bookmark->file_identity;
        extraction->offset = start->mark.offset;
        extraction->is_after_end = true;
        extraction->anew_count = (unsigned)min_u64(bookmark_mended_gaps(bookmark), ANEW_COUNT_MAX);
    }
    return staging_folder_clear(&unpacker->staging, extraction->item, is_saved, err);
}

static int begin(struct unpacker *unpacker, const struct output_start *start, struct error *err)
{
    bool resumes = start->mark.position > 0;
    unpacker->mark = start->mark;
    unpacker->stream = start->stream;
    if (resumes && !(start->is_at_cursor && bookmark_is_of_folder(&start->bookmark) &&
                     path_is_folder(unpacker->tree.path)))
        return refuse_tail(unpacker, start->mark, err);
    if (open_tree(unpacker, start->content, err) < 0)
        return error_code(err);
    return resumes ? go_on(unpacker, start, err)
                   : staging_folder_clear(&unpacker->staging, NULL, false, err);
}

static bool starts_anew(const struct unpacker *unpacker, uint64_t position, const uint8_t *data,
                        uint64_t bytes)
{
    const size_t length = sizeof(struct anew_name);
    return bytes >= length && memcmp(data, NOTE_ANEW, strlen(NOTE_ANEW)) == 0 &&
           memcmp(data, anew_name_at(unpacker->stream, position).text, length) == 0;
}

/* `data` is that of the batch's message `first`. Messages are written together where they can. */
static int take_plain(struct unpacker *unpacker, const struct batch *batch, uint32_t first,
                      const uint8_t *data, struct error *err)
{
    const uint8_t *end = data;
    for (uint32_t i = first; i < batch->count; end += batch->table[i++].bytes) {
        if (!starts_anew(unpacker, batch->mark.position + i, end, batch->table[i].bytes))
            continue;
        if (extraction_add(&unpacker->extraction, data, (uint64_t)(end - data), err) < 0)
            return error_code(err);
        extraction_start_anew(&unpacker->extraction);
        data = end;
    }
    return extraction_add(&unpacker->extraction, data, (uint64_t)(end - data), err);
}

static int take_batch(struct unpacker *unpacker, const struct batch *batch, struct error *err)
{
    if (batch->end.position < unpacker->mark.position)
        return 0;
    const struct mark from = batch_mark_at(batch, unpacker->mark.position);
    if (!mark_equal(from, unpacker->mark))
        return error_set(err, -ERROR_CONFLICT, "%s was begun from another stream; " START_OVER,
                         unpacker->tree.path);
    if (unpacker->extraction.finished_count > WAITING_ITEMS_MAX) {
        pthread_mutex_lock(&unpacker->commit_lock); /* only to wait for the flush */
        pthread_mutex_unlock(&unpacker->commit_lock);
    }
    unpacker->mark = batch->end;
    const uint8_t *data = extent_data(&batch->extents[0]) + (from.offset - batch->mark.offset);
    uint32_t first = (uint32_t)(from.position - batch->mark.position);
    if (!batch->has_envelopes)
        return take_plain(unpacker, batch, first, data, err);
    for (uint32_t i = first; i < batch->count; data += batch->table[i++].bytes) {
        struct envelope envelope;
        if (envelope_of_message(&envelope, batch, i, data, err) < 0 ||
            extraction_add(&unpacker->extraction, data, envelope.payload_bytes, err) < 0)
            return error_code(err);
    }
    return 0;
}

static int end(struct unpacker *unpacker, struct error *err)
{
    const struct until_conf until = conf_until(&unpacker->conf->receiver);
    bool is_whole = unpacker->extraction.offset == 0 || extraction_is_whole(&unpacker->extraction);
    if (!is_whole && (until.position != UINT64_MAX || until.time.kind != MOMENT_NONE))
        return error_set(err, -EBADMSG,
                         "no archive ends at %s, so %s is incomplete; to get the rest, run this "
                         "again without receiver.until",
                         format_mark(unpacker->mark).text, unpacker->output.name);
    if (!is_whole)
        return error_set(err, -EBADMSG,
                         "the stream has ended, but no archive with it, so %s is incomplete; send "
                         "a folder, or make receiver.output a file",
                         unpacker->output.name);
    if (unpacker->extraction.lacks_entries)
        return error_set(err, -EBADMSG,
                         "the archive's sender has left entries out, so %s is incomplete; have "
                         "the dataset sent again",
                         unpacker->output.name);
    return staging_folder_remove(&unpacker->staging, err);
}

static void unpacker_take(struct output *output, struct output_request *request)
{
    struct unpacker *unpacker = unpacker_of(output);
    struct error *err = &output->error;
    if (request->batch != NULL && !content_equal(request->content, unpacker->content)) {
        unpacker->content = request->content; /* a later input may be more private */
        unpacker->extraction.allowed = outmode_of_entries(unpacker->tree.fd, request->content);
    }
    if (request->start != NULL)
        begin(unpacker, request->start, err);
    else if (request->batch != NULL)
        take_batch(unpacker, request->batch, err);
    else if (request->closing == CLOSING_ENDED && tree_check_path(&unpacker->tree, err) == 0)
        placed_check(&unpacker->staging, err);
    else if (request->is_last)
        end(unpacker, err);
    const struct mark *reached = request->batch != NULL ? &request->batch->end : &unpacker->mark;
    bool is_after_end =
        extraction_is_whole(&unpacker->extraction) && reached->position == unpacker->mark.position;
    uint64_t mended = unpacker->extraction.anew_count;
    request->bookmark =
        (struct bookmark){ .file_identity = unpacker->identity,
                           .file_bytes = mended < ANEW_COUNT_MAX ? mended : UINT64_MAX,
                           .series = unpacker->extraction.has_items ? HAS_ITEMS : 0,
                           .file_position = is_after_end ? AFTER_END : 0 };
}

/* Returns how many files that has put in place. */
static int put(struct unpacker *unpacker, struct item *item, struct error *err)
{
    item->may_replace = item->is_resent && placed_has(&unpacker->placed, item->path);
    if (item->original != NULL)
        return placed_find_original(&unpacker->placed, item, err) < 0 ||
                       tree_put_hard_link(&unpacker->tree, item, err) < 0
                   ? error_code(err)
                   : 1;
    if (S_ISDIR(item->mode))
        return tree_put_folder(&unpacker->tree, item, err);
    if (item->range.count > 0)
        return range_finish(&unpacker->tree, item, err);
    if (tree_put_file(&unpacker->tree, item, unpacker->staging.fd, staged_name_of(item).text, err) <
        0)
        return error_code(err);
    if (item->bytes >= SPLIT_BYTES_MIN)
        range_clean_up(&unpacker->tree, item);
    return 1;
}

static int sync_files(struct unpacker *unpacker, struct error *err)
{
    const struct tree *tree = &unpacker->tree;
    if (tree->syncs_all && syncfs(tree->fd) < 0)
        return error_system(err, -errno, "cannot write %s", tree->path);
    LIST_EACH(item, &unpacker->items, struct item, node)
        if (!tree->syncs_all && item->fd >= 0 && fsync(item->fd) < 0)
            return error_system(err, -errno, "cannot write %s/%s", tree->path, item->path);
    if (unpacker->unfinished_fd >= 0 && fsync(unpacker->unfinished_fd) < 0)
        return error_system(err, -errno, "cannot write %s", tree->path);
    return 0;
}

/* Each step is synced before the next one relies on it. */
static int commit_items(struct unpacker *unpacker, uint64_t *files, struct error *err)
{
    if (tree_check_path(&unpacker->tree, err) < 0 || sync_files(unpacker, err) < 0 ||
        placed_prepare(&unpacker->placed, &unpacker->staging, &unpacker->items, err) < 0)
        return error_code(err);
    LIST_EACH(item, &unpacker->items, struct item, node) {
        if (item->is_dropped)
            continue;
        int count = item->is_in_place ? 0 : put(unpacker, item, err);
        if (count < 0 || placed_remember(&unpacker->placed, item, err) < 0)
            return error_code(err);
        *files += (unsigned)count;
    }
    if (!list_is_empty(&unpacker->items) &&
        (tree_sync(&unpacker->tree, err) < 0 ||
         placed_add(&unpacker->staging, &unpacker->items, err) < 0))
        return error_code(err);
    if (staging_folder_save(&unpacker->staging, unpacker->checkpoint, err) < 0)
        return error_code(err);
    staging_folder_tidy(&unpacker->staging, &unpacker->items);
    return 0;
}

static void commit(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct unpacker *unpacker = unpacker_of(request->output);
    pthread_mutex_lock(&unpacker->commit_lock);
    if (request->error == NULL &&
        commit_items(unpacker, &request->files, &unpacker->flush_error) < 0)
        request->error = &unpacker->flush_error;
    extraction_free_items(&unpacker->items);
    if (unpacker->unfinished_fd >= 0)
        close(unpacker->unfinished_fd);
    free(unpacker->checkpoint);
    pthread_mutex_unlock(&unpacker->commit_lock);
}

static void take_finished(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct unpacker *unpacker = unpacker_of(request->output);
    struct extraction *extraction = &unpacker->extraction;
    struct tree *tree = &unpacker->tree;
    list_splice(&unpacker->items, &extraction->finished);
    tree->syncs_all = tree->can_sync_all && extraction->finished_count > UNSYNCED_FILES_MAX;
    extraction->finished_count = 0;
    unpacker->checkpoint = extraction_save(extraction, unpacker->mark);
    if (unpacker->checkpoint == NULL && unpacker->output.error.code == 0)
        (void)error_no_memory(&unpacker->output.error);
    unpacker->unfinished_fd = extraction->fd >= 0 ? fcntl(extraction->fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (extraction->fd >= 0 && unpacker->unfinished_fd < 0 && unpacker->output.error.code == 0)
        error_format_system(&unpacker->output.error, -errno, "cannot write %s", tree->path);
    request->error = unpacker->output.error.code != 0 ? &unpacker->output.error : NULL;
}

static void start_commit(struct job *job)
{
    *job = (struct job){ .work = commit, .done = output_request_finish };
    core_offload(unpacker_of(output_request_of(job)->output)->core, job);
}

static void unpacker_flush(struct output *output, struct output_request *request)
{
    request->output = output;
    request->job = (struct job){ .work = take_finished, .done = start_commit };
    workers_submit(output->worker, &request->job);
}

static void unpacker_destroy(struct output *output)
{
    struct unpacker *unpacker = unpacker_of(output);
    threaded_cancel_output(output);
    extraction_destroy(&unpacker->extraction);
    placed_index_destroy(&unpacker->placed);
    staging_folder_close(&unpacker->staging);
    tree_close(&unpacker->tree);
    free(unpacker);
}

static bool is_folder(const struct receiver_conf *conf)
{
    return conf->output[strlen(conf->output) - 1] == '/' || path_is_folder(conf->output);
}

bool unpacker_is_needed(const struct receiver_conf *conf)
{
    return strcmp(conf->output, "discard") != 0 && strcmp(conf->output, "-") != 0 &&
           (conf->unpack || is_folder(conf));
}

int unpacker_check(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    const char *key = outfile_rotates(receiver) ? "receiver.rotate"
                      : receiver->framing != FRAMING_BYTES && receiver->framing != FRAMING_AUTO
                          ? "receiver.framing"
                      : receiver->lag == LAG_SKIP ? "receiver.lag"
                                                  : NULL;
    char copy[PATH_MAX];
    text_format(copy, sizeof(copy), "%s", receiver->output);
    if (key != NULL) {
        error_format(err, -EINVAL, "a dataset is rebuilt whole and as it was; leave this out");
        return conf_blame(conf, key, err);
    }
    if (receiver->owners && geteuid() != 0) {
        error_format(err, -EPERM,
                     "only root can give files to others; run as root, or leave this out");
        return conf_blame(conf, "receiver.owners", err);
    }
    bool is_blocked = access(copy, F_OK) < 0 && errno == ENOTDIR;
    if (!is_blocked && access(path_is_folder(copy) ? copy : dirname(copy), W_OK | X_OK) == 0)
        return 0;
    error_format(err, -errno, "cannot write %s: %s; %s", receiver->output, strerror(errno),
                 errno == EROFS ? READ_ONLY_REMEDY : "give a folder that can be written or made");
    return conf_blame(conf, "receiver.output", err);
}

int unpacker_open(struct output **out, struct core *core, const struct conf *conf,
                  struct error *err)
{
    static const struct output_ops ops = {
        .write = threaded_write,
        .flush = unpacker_flush,
        .cancel = threaded_cancel_output,
        .destroy = unpacker_destroy,
        .take = unpacker_take,
    };
    const char *path = conf->receiver.output;
    const char *slash = strrchr(path, '/');
    char copy[PATH_MAX];
    struct unpacker *unpacker = calloc(1, sizeof(*unpacker));
    if (unpacker == NULL)
        return error_no_memory(err);
    unpacker->output.ops = &ops;
    text_format(unpacker->output.name, sizeof(unpacker->output.name), "%s", path);
    unpacker->core = core;
    unpacker->conf = conf;
    unpacker->staging.fd = -1;
    pthread_mutex_init(&unpacker->commit_lock, NULL);
    list_init(&unpacker->items);
    unpacker->extraction.tree = &unpacker->tree;
    unpacker->extraction.staging = &unpacker->staging;
    if (!is_folder(&conf->receiver)) {
        unpacker->extraction.only_name = slash != NULL ? slash + 1 : path;
        path = dirname(text_format(copy, sizeof(copy), "%s", path));
    }
    extraction_init(&unpacker->extraction);
    tree_init(&unpacker->tree, path, conf);
    if (threaded_start(&unpacker->output.worker, core, err) < 0) {
        unpacker_destroy(&unpacker->output);
        return error_code(err);
    }
    *out = &unpacker->output;
    return 0;
}
