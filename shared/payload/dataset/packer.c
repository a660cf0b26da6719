#include "payload/dataset/packer.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "payload/dataset/item.h"
#include "payload/dataset/walk.h"
#include "payload/recheck.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

struct packer {
    struct input input;
    const struct sender_conf *conf;
    /* The worker's, while it has a request. */
    struct walk walk;
    struct archive *archive; /* NULL before the first request, and after a seek */
    struct archive_entry *entry;
    const uint8_t *in_place; /* payload that libarchive is given where it already belongs */
    uint8_t *stash;          /* whatever else it has written */
    size_t stash_capacity;
    size_t stash_start;
    size_t stash_end;
    uint64_t file_offset;
    uint64_t file_left;
    uint64_t file_read;
    uint32_t file_checksum; /* of those bytes */
    uint64_t skip_bytes;
    uint64_t files;
    bool has_ended;
    bool must_restart;
};

static struct packer *packer_of(struct input *input)
{
    return OWNER_OF(input, struct packer, input);
}

static la_ssize_t on_write(struct archive *archive, void *context, const void *data, size_t bytes)
{
    struct packer *packer = context;
    if (data == packer->in_place || packer->must_restart)
        return (la_ssize_t)bytes;
    if (packer->stash_end + bytes > packer->stash_capacity) {
        uint8_t *larger = reallocarray(packer->stash, 2, packer->stash_end + bytes);
        if (larger == NULL) {
            (void)error_no_memory(&packer->input.error);
            archive_set_error(archive, ENOMEM, "%s", packer->input.error.text);
            return -1;
        }
        packer->stash = larger;
        packer->stash_capacity = 2 * (packer->stash_end + bytes);
    }
    memcpy(packer->stash + packer->stash_end, data, bytes);
    packer->stash_end += bytes;
    return (la_ssize_t)bytes;
}

static void close_archive(struct packer *packer)
{
    packer->must_restart = true;
    if (packer->archive == NULL)
        return;
    archive_write_fail(packer->archive);  /* or it would pad the rest of a file */
    archive_write_close(packer->archive); /* or freeing a failed one would leak */
    archive_write_free(packer->archive);
    packer->archive = NULL;
    walk_close(&packer->walk);
}

static int restart(struct packer *packer, struct error *err)
{
    close_archive(packer);
    packer->stash_start = packer->stash_end = packer->file_left = packer->files = 0;
    packer->has_ended = packer->must_restart = false;
    if ((packer->archive = archive_write_new()) == NULL)
        return error_no_memory(err);
    if (walk_open(&packer->walk, packer->conf, err) < 0)
        return error_code(err);
    archive_write_set_bytes_per_block(packer->archive, 0);
    if (archive_write_set_format_pax(packer->archive) != ARCHIVE_OK ||
        archive_write_open(packer->archive, packer, NULL, on_write, NULL) != ARCHIVE_OK)
        return error_no_memory(err);
    return 0;
}

static void describe_file(struct packer *packer)
{
    const struct share range = packer->walk.range;
    uint64_t bytes = (uint64_t)packer->walk.status.st_size;
    char text[64];
    packer->file_offset = range.count > 0 ? range_offset(range.index, range.count, bytes) : 0;
    packer->file_left = range.count > 0 ? range_bytes(range, bytes) : bytes;
    packer->file_read = packer->file_checksum = 0;
    recheck_settle(&packer->walk.status);
    archive_entry_set_size(packer->entry, (la_int64_t)packer->file_left);
    if (range.count == 0)
        return;
    text_format(text, sizeof(text), "%" PRIu32 " %" PRIu32 " %" PRIu64, range.index, range.count,
                bytes);
    archive_entry_xattr_add_entry(packer->entry, RANGE_ATTRIBUTE, text, strlen(text));
}

static int begin_entry(struct packer *packer, struct error *err)
{
    const struct walk *walk = &packer->walk;
    const struct stat *status = &walk->status;
    struct archive_entry *entry = archive_entry_clear(packer->entry);
    archive_entry_copy_pathname(entry, walk->path);
    archive_entry_set_mode(entry, walk_mode(walk));
    archive_entry_set_uid(entry, status->st_uid);
    archive_entry_set_gid(entry, status->st_gid);
    archive_entry_set_mtime(entry, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    if (S_ISLNK(status->st_mode))
        archive_entry_copy_symlink(entry, walk->link);
    if (S_ISREG(status->st_mode))
        describe_file(packer);
    packer->files += !S_ISDIR(status->st_mode) && walk->range.index == 0;
    /* A name that is not ASCII gives a warning, and is stored as its own bytes. */
    if (archive_write_header(packer->archive, entry) >= ARCHIVE_WARN)
        return 0;
    return error_set(err, -EINVAL, "cannot archive %s: %s", walk->path,
                     archive_error_string(packer->archive));
}

static int compare(const struct watched_file *file, void *context, struct error *err)
{
    const struct packer *packer = context;
    return recheck_bytes(file, packer->file_offset - packer->file_read, packer->file_read,
                         packer->file_checksum, err);
}

/* A header gives the size before the bytes, so a file that turns out longer cannot be archived. */
static int finish_file(struct packer *packer, struct error *err)
{
    const struct walk *walk = &packer->walk;
    struct watched_file file = { walk->fd, walk->path, walk->status, compare, packer };
    uint8_t more;
    int change = recheck_file(&file, (uint64_t)walk->status.st_size, err);
    packer->input.must_abort = change == FILE_DIFFERS;
    if (change != FILE_SAME)
        return change < 0 ? change : walk_fail(walk, -ESTALE, err);
    if (packer->file_left > 0 || pread(walk->fd, &more, 1, walk->status.st_size) > 0)
        return error_set(err, -EINVAL,
                         "%s does not have the %" PRIu64
                         " bytes that its size claims, as happens in /proc; copy it first, or send "
                         "it as a stream of its own",
                         walk->path, (uint64_t)walk->status.st_size);
    return 0;
}

static int next_entry(struct packer *packer, struct error *err)
{
    struct walk *walk = &packer->walk;
    if (walk->fd >= 0 && finish_file(packer, err) < 0)
        return error_code(err);
    int status = walk_next(walk, err);
    if (status != 0)
        return status < 0 ? status : begin_entry(packer, err);
    packer->has_ended = true;
    archive_write_close(packer->archive);
    return 0;
}

static uint64_t read_file(struct packer *packer, uint8_t *data, uint64_t room, struct error *err)
{
    ssize_t got =
        pread(packer->walk.fd, data, min_u64(room, packer->file_left), (off_t)packer->file_offset);
    if (got == 0)
        finish_file(packer, err);
    else if (got < 0 && errno != EINTR)
        walk_fail(&packer->walk, -errno, err);
    if (got <= 0)
        return 0;
    packer->in_place = data;
    archive_write_data(packer->archive, data, (size_t)got);
    packer->file_offset += (uint64_t)got;
    packer->file_left -= (uint64_t)got;
    packer->file_read += (uint64_t)got;
    packer->file_checksum = checksum_extend(packer->file_checksum, data, (uint64_t)got);
    return (uint64_t)got;
}

static uint64_t take_stash(struct packer *packer, uint8_t *data, uint64_t room)
{
    uint64_t bytes = min_u64(room, packer->stash_end - packer->stash_start);
    memcpy(data, packer->stash + packer->stash_start, bytes);
    packer->stash_start += bytes;
    if (packer->stash_start == packer->stash_end)
        packer->stash_start = packer->stash_end = 0;
    return bytes;
}

static bool is_over(const struct packer *packer)
{
    return packer->input.error.code != 0 || (packer->has_ended && packer->stash_end == 0);
}

static uint64_t produce(struct packer *packer, uint8_t *data, uint64_t room)
{
    struct error *err = &packer->input.error;
    uint64_t bytes = 0;
    while (bytes < room && !is_over(packer)) {
        if (workers_interrupted())
            error_format(err, -ECANCELED, "the sender was stopped");
        else if (packer->stash_end > 0)
            bytes += take_stash(packer, data + bytes, room - bytes);
        else if (packer->file_left > 0)
            bytes += read_file(packer, data + bytes, room - bytes, err);
        else
            next_entry(packer, err);
    }
    return bytes;
}

static void packer_fill(struct input *input, struct input_request *request)
{
    struct packer *packer = packer_of(input);
    if (packer->must_restart)
        restart(packer, &input->error);
    while (packer->skip_bytes > 0 && !is_over(packer))
        packer->skip_bytes -=
            produce(packer, request->data, min_u64(request->capacity, packer->skip_bytes));
    request->bytes = produce(packer, request->data, request->capacity);
    request->files = packer->files;
    request->listing_digest = packer->walk.digest;
    request->is_last = is_over(packer);
    /* A short batch would be cut unlike the next sender's, which could then not go on from it. */
    if (input->error.code != 0)
        request->bytes = 0;
}

static void packer_seek(struct input *input, uint64_t offset)
{
    input->error.code = 0;
    input->must_abort = false;
    packer_of(input)->must_restart = true;
    packer_of(input)->skip_bytes = offset;
}

static void packer_destroy(struct input *input)
{
    struct packer *packer = packer_of(input);
    threaded_cancel_input(input);
    close_archive(packer);
    archive_entry_free(packer->entry);
    free(packer->stash);
    free(packer);
}

/* Of the top folder, or of the one file. An input that cannot be opened fails when it is read. */
static uint16_t top_mode(struct listing *listing, const struct sender_conf *conf)
{
    struct error err;
    struct stat status;
    uint16_t mode = S_IFDIR | S_IRWXU;
    int fd = listing_open(listing, conf, &err) < 0 ? -1
                                                   : open(listing->is_single         ? conf->input
                                                          : listing->root[0] != '\0' ? listing->root
                                                                                     : "/",
                                                          O_PATH | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &status) == 0)
        mode = file_content_mode(fd, status.st_mode) | (listing->is_single ? 0 : S_IFDIR);
    if (fd >= 0)
        close(fd);
    listing_close(listing);
    return mode;
}

int packer_open(struct input **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct input_ops ops = {
        .read = threaded_read,
        .seek = packer_seek,
        .cancel = threaded_cancel_input,
        .destroy = packer_destroy,
        .fill = packer_fill,
    };
    const struct sender_conf *sender = &conf->sender;
    struct packer *packer = calloc(1, sizeof(*packer));
    if (packer == NULL)
        return error_no_memory(err);
    packer->input.ops = &ops;
    packer->input.total_bytes = UINT64_MAX;
    packer->input.is_repeatable = true;
    packer->input.has_mode = true;
    packer->input.mode = top_mode(&packer->walk.listing, sender);
    text_format(packer->input.name, sizeof(packer->input.name), "%s%s",
                sender->manifest[0] != '\0' ? "the files in " : "",
                sender->manifest[0] != '\0' ? sender->manifest : sender->input);
    packer->conf = sender;
    packer->entry = archive_entry_new();
    packer->must_restart = true;
    int status = packer->entry == NULL ? error_no_memory(err)
                                       : threaded_start(&packer->input.worker, core, err);
    if (status < 0)
        packer_destroy(&packer->input);
    else
        *out = &packer->input;
    return status;
}

bool packer_is_needed(const struct sender_conf *conf)
{
    return !conf_generates(conf) &&
           (conf->manifest[0] != '\0' || conf_share(conf).count > 0 || path_is_folder(conf->input));
}

static int check_kind(const char *path, bool may_be_file, bool may_be_folder, struct error *err)
{
    const char *kind = !may_be_file ? "a folder" : may_be_folder ? "a file or a folder" : "a file";
    struct stat status;
    if (stat(path, &status) < 0 || access(path, R_OK) < 0)
        return error_set(err, -errno, "cannot read %s: %s; give %s", path, strerror(errno), kind);
    if (S_ISREG(status.st_mode) ? may_be_file : S_ISDIR(status.st_mode) && may_be_folder)
        return 0;
    return error_set(err, -EINVAL, "%s is of the wrong kind for a dataset; give %s", path, kind);
}

int packer_check(const struct conf *conf, struct error *err)
{
    const struct sender_conf *sender = &conf->sender;
    bool has_manifest = sender->manifest[0] != '\0';
    if (has_manifest && check_kind(sender->manifest, true, false, err) < 0)
        return conf_blame(conf, "sender.manifest", err);
    if (strcmp(sender->input, "generate") != 0 &&
        check_kind(sender->input, !has_manifest, true, err) < 0)
        return conf_blame(conf, "sender.input", err);
    if (sender->framing == FRAMING_BYTES)
        return 0;
    error_format(err, -EINVAL, "a dataset has no %s framing; use bytes",
                 framing_names[sender->framing]);
    return conf_blame(conf, "sender.framing", err);
}
