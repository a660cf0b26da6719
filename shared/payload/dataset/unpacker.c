#include "payload/dataset/unpacker.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "payload/dataset/extraction.h"
#include "payload/dataset/ranges.h"
#include "payload/outfile.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define WAITING_ITEMS_MAX 32768
#define START_OVER "start again with receiver.from = start"

/* In a bookmark, where a file has its identity and its first position. */
#define TREE_IDENTITY 2 /* a file's is odd */
#define AFTER_END 1

struct unpacker {
    struct output output;
    struct core *core;
    struct tree tree;
    struct dock dock;
    pthread_mutex_t commit_lock;
    /* The worker's. */
    struct extraction extraction;
    struct mark mark; /* that the extraction has reached, which after a restart is ahead */
    /* The flush's. */
    struct list items;
    struct checkpoint *checkpoint;
    struct error flush_error;
};

static struct unpacker *unpacker_of(struct output *output)
{
    return OWNER_OF(output, struct unpacker, output);
}

static int begin(struct unpacker *unpacker, const struct output_start *start, struct error *err)
{
    struct extraction *extraction = &unpacker->extraction;
    bool resumes = start->mark.position > 0 && start->is_at_cursor &&
                   start->bookmark.file_identity == TREE_IDENTITY;
    struct checkpoint *saved = resumes ? dock_load(&unpacker->dock) : NULL;
    bool is_saved = saved != NULL && saved->mark.position >= start->mark.position;
    int status = is_saved ? extraction_restore(extraction, saved, err) : 0;
    unpacker->mark = is_saved ? saved->mark : start->mark;
    free(saved);
    if (!is_saved) {
        extraction->offset = start->mark.offset;
        extraction->is_after_end = resumes && start->bookmark.file_position == AFTER_END;
    }
    if (status < 0)
        return error_prefix(err, "cannot resume, so " START_OVER);
    if (!is_saved && start->mark.position > 0 && !extraction->is_after_end)
        return error_set(err, -ENODATA, "%s has no record of what came before %s; " START_OVER,
                         unpacker->tree.path, format_mark(start->mark).text);
    return dock_clear(&unpacker->dock, extraction->item, is_saved, err);
}

static int take_batch(struct unpacker *unpacker, const struct batch *batch, struct error *err)
{
    if (batch->end.position < unpacker->mark.position)
        return 0;
    const struct mark from = batch_mark_at(batch, unpacker->mark.position);
    if (!mark_equal(from, unpacker->mark))
        return error_set(err, -EBADMSG, "%s was begun from another stream; " START_OVER,
                         unpacker->tree.path);
    if (unpacker->extraction.finished_count > WAITING_ITEMS_MAX) {
        pthread_mutex_lock(&unpacker->commit_lock); /* only to wait for the flush */
        pthread_mutex_unlock(&unpacker->commit_lock);
    }
    unpacker->mark = batch->end;
    return extraction_add(&unpacker->extraction,
                          extent_data(&batch->extents[0]) + (from.offset - batch->mark.offset),
                          batch->end.offset - from.offset, err);
}

static int end(struct unpacker *unpacker, struct error *err)
{
    if (unpacker->mark.offset > 0 && !extraction_is_whole(&unpacker->extraction))
        return error_set(err, -EBADMSG,
                         "the stream has ended, but no archive with it, so %s is incomplete; send "
                         "a folder, or make receiver.output a file",
                         unpacker->output.name);
    return dock_empty(&unpacker->dock, err);
}

static void unpacker_take(struct output *output, struct output_request *request)
{
    struct unpacker *unpacker = unpacker_of(output);
    struct error *err = &output->error;
    if (request->start != NULL)
        begin(unpacker, request->start, err);
    if (err->code == 0 && request->batch != NULL)
        take_batch(unpacker, request->batch, err);
    if (err->code == 0 && request->is_last)
        end(unpacker, err);
    const struct mark *reached = request->batch != NULL ? &request->batch->end : &unpacker->mark;
    bool is_after_end =
        extraction_is_whole(&unpacker->extraction) && reached->position == unpacker->mark.position;
    request->bookmark = (struct bookmark){ .file_identity = TREE_IDENTITY,
                                           .file_position = is_after_end ? AFTER_END : 0 };
}

/* Returns how many files that has put in place. */
static int put(struct unpacker *unpacker, const struct item *item, struct error *err)
{
    if (S_ISDIR(item->mode))
        return tree_put_folder(&unpacker->tree, item, err);
    if (item->range.count > 0)
        return range_finish(&unpacker->tree, item, err);
    if (tree_put_file(&unpacker->tree, item, unpacker->dock.fd, dock_name_of(item).text, err) < 0)
        return error_code(err);
    if (item->bytes >= SPLIT_BYTES_MIN)
        range_clean_up(&unpacker->tree, item);
    return 1;
}

static void commit(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct unpacker *unpacker = unpacker_of(request->output);
    struct error *err = &unpacker->flush_error;
    pthread_mutex_lock(&unpacker->commit_lock);
    int status = request->error != NULL ? request->error->code : 0;
    if (status == 0 && !list_is_empty(&unpacker->items) && syncfs(unpacker->tree.fd) < 0)
        status = error_system(err, -errno, "cannot write %s", unpacker->tree.path);
    LIST_EACH(item, &unpacker->items, struct item, node) {
        status = status < 0 ? status : put(unpacker, item, err);
        request->files += status > 0;
        free(item);
    }
    list_init(&unpacker->items);
    if (status >= 0)
        status = dock_save(&unpacker->dock, unpacker->checkpoint, err);
    free(unpacker->checkpoint);
    if (status < 0 && request->error == NULL)
        request->error = err;
    pthread_mutex_unlock(&unpacker->commit_lock);
}

static void take_finished(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct unpacker *unpacker = unpacker_of(request->output);
    list_splice(&unpacker->items, &unpacker->extraction.finished);
    unpacker->extraction.finished_count = 0;
    unpacker->checkpoint = extraction_save(&unpacker->extraction, unpacker->mark);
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
    dock_close(&unpacker->dock);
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
    const char *key = outfile_rotates(receiver)            ? "receiver.rotate"
                      : receiver->framing != FRAMING_BYTES ? "receiver.framing"
                      : receiver->lag == LAG_SKIP          ? "receiver.lag"
                                                           : NULL;
    char copy[PATH_MAX];
    text_format(copy, sizeof(copy), "%s", receiver->output);
    if (key != NULL) {
        error_format(err, -EINVAL, "a dataset is rebuilt whole and as it was; leave this out");
        return conf_blame(conf, key, err);
    }
    if (access(path_is_folder(copy) ? copy : dirname(copy), W_OK | X_OK) == 0)
        return 0;
    error_format(err, -errno, "cannot write %s: %s; %s", receiver->output, strerror(errno),
                 errno == EROFS ? READ_ONLY_REMEDY : "give a folder that can be written or made");
    return conf_blame(conf, "receiver.output", err);
}

int unpacker_open(struct output **out, struct core *core, const struct conf *conf,
                  struct error *err)
{
    static const struct output_ops ops = { threaded_write, unpacker_flush, threaded_cancel_output,
                                           unpacker_destroy, unpacker_take };
    const char *path = conf->receiver.output;
    const char *slash = strrchr(path, '/');
    char copy[PATH_MAX];
    struct unpacker *unpacker = allocate(1, sizeof(*unpacker));
    unpacker->output.ops = &ops;
    text_format(unpacker->output.name, sizeof(unpacker->output.name), "%s", path);
    unpacker->core = core;
    unpacker->dock.fd = -1;
    pthread_mutex_init(&unpacker->commit_lock, NULL);
    list_init(&unpacker->items);
    unpacker->extraction.tree = &unpacker->tree;
    unpacker->extraction.dock = &unpacker->dock;
    if (!is_folder(&conf->receiver)) {
        unpacker->extraction.only_name = slash != NULL ? slash + 1 : path;
        path = dirname(text_format(copy, sizeof(copy), "%s", path));
    }
    extraction_init(&unpacker->extraction);
    if (tree_open(&unpacker->tree, path, conf->receiver.overwrite, err) < 0 ||
        dock_open(&unpacker->dock, &unpacker->tree, conf, err) < 0) {
        unpacker_destroy(&unpacker->output);
        return error_code(err);
    }
    unpacker->output.worker = workers_create(core, 1);
    *out = &unpacker->output;
    return 0;
}
