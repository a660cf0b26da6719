#include "payload/dataset/packer.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/diag.h"
#include "base/file.h"
#include "payload/dataset/attributes.h"
#include "payload/dataset/holes.h"
#include "payload/dataset/notes.h"
#include "payload/dataset/walk.h"
#include "payload/recheck.h"
#include "payload/threaded.h"
#include "reactor/workers.h"

#define SECTOR_BYTES 512 /* the unit of st_blocks */
#define TAG_COUNT 127

/* The part of a file that is being sent. Offsets are from that part's start. */
struct reading {
    bool is_active;
    uint64_t start; /* in the file */
    uint64_t offset;
    size_t run; /* the one that it is in, or comes to next */
    size_t run_count;
    bool has_holes;
    uint32_t checksum;
    int code; /* -errno once it has failed, or ended early; zeros then fill the entry */
};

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
    struct reading reading;
    struct span runs[RUNS_MAX];
    uint64_t left_out_count;
    struct error first_left_out;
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

static int write_header(struct packer *packer, struct error *err)
{
    /* A name that is not ASCII gives a warning, and is stored as its own bytes. */
    if (archive_write_header(packer->archive, packer->entry) >= ARCHIVE_WARN)
        return 0;
    return error_set(err, -EINVAL, "cannot archive %s: %s", packer->walk.path,
                     archive_error_string(packer->archive));
}

static int write_note(struct packer *packer, const char *name, const char *text, struct error *err)
{
    struct archive_entry *entry = archive_entry_clear(packer->entry);
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, S_IFREG | S_IRUSR | S_IWUSR);
    archive_entry_set_size(entry, (la_int64_t)strlen(text));
    if (write_header(packer, err) < 0)
        return error_code(err);
    return archive_write_data(packer->archive, text, strlen(text)) < 0 ? error_no_memory(err) : 0;
}

static int restart(struct packer *packer, struct error *err)
{
    const struct input_place *place = &packer->input.place;
    close_archive(packer);
    packer->stash_start = packer->stash_end = packer->files = packer->left_out_count = 0;
    packer->reading = (struct reading){ 0 };
    packer->has_ended = packer->must_restart = false;
    if ((packer->archive = archive_write_new()) == NULL)
        return error_no_memory(err);
    if (walk_open(&packer->walk, packer->conf, place->is_plain, err) < 0)
        return error_code(err);
    archive_write_set_bytes_per_block(packer->archive, 0);
    /* In the other form of an attribute, libarchive does not read back each name as it was. */
    if (archive_write_set_format_pax(packer->archive) != ARCHIVE_OK ||
        (!place->is_plain && archive_write_set_format_option(packer->archive, "pax", "xattrheader",
                                                             "LIBARCHIVE") != ARCHIVE_OK) ||
        archive_write_open(packer->archive, packer, NULL, on_write, NULL) != ARCHIVE_OK)
        return error_no_memory(err);
    if (!place->is_anew)
        return 0;
    return write_note(packer, anew_name_at(place->stream, place->position).text, "", err);
}

/* `note` is one of the two for that. `why` names the entry. */
static int leave_out(struct packer *packer, const char *note, struct error *why, struct error *err)
{
    /* These say nothing of the file, and would leave out every other too. */
    if (error_is_of_descriptors(why->code) || why->code == -ENOMEM || why->code == -ECANCELED ||
        why->code == -EINTR) {
        *err = *why;
        return error_code(err);
    }
    listing_add_context(&packer->walk.listing, why);
    diag_warning("left out: %s", why->text);
    if (packer->left_out_count++ == 0)
        packer->first_left_out = *why;
    return write_note(packer, note, why->text, err);
}

static void explain_unread(const struct walk *walk, const char *name, int code, struct error *why)
{
    error_format_system(why, code, "cannot read %s/%s", walk->listing.root, name);
    if (code == -ENOTDIR)
        text_append(why->text, sizeof(why->text),
                    "; list files by paths that pass through no link");
}

static int leave_unread(struct packer *packer, const char *name, int code, struct error *err)
{
    struct error why;
    explain_unread(&packer->walk, name, code, &why);
    return leave_out(packer, NOTE_LEFT_OUT, &why, err);
}

/* Returns 0 or -errno. Only a file that takes less room than its size is searched for holes. */
static int find_runs(struct packer *packer, uint64_t bytes)
{
    const struct walk *walk = &packer->walk;
    struct reading *reading = &packer->reading;
    struct span *runs = packer->runs;
    int count = bytes > 0;
    runs[0] = (struct span){ 0, bytes };
    if (!walk->is_plain && walk->status.st_blocks < walk->status.st_size / SECTOR_BYTES)
        count = holes_find_runs(walk->fd, (struct span){ reading->start, reading->start + bytes },
                                runs);
    if (count < 0)
        return count;
    reading->run_count = (size_t)count;
    reading->has_holes = bytes > 0 && (count != 1 || runs[0].end - runs[0].first < bytes);
    for (int i = 0; reading->has_holes && i < count; i++)
        archive_entry_sparse_add_entry(packer->entry, (la_int64_t)runs[i].first,
                                       (la_int64_t)(runs[i].end - runs[i].first));
    if (reading->has_holes && count == 0)
        archive_entry_sparse_add_entry(packer->entry, 0, 0);
    return 0;
}

static int describe_file(struct packer *packer)
{
    const struct share range = packer->walk.range;
    uint64_t file_bytes = (uint64_t)packer->walk.status.st_size;
    uint64_t bytes = range.count > 0 ? range_bytes(range, file_bytes) : file_bytes;
    char text[64];
    packer->reading = (struct reading){ 0 };
    recheck_settle(&packer->walk.status);
    archive_entry_set_size(packer->entry, (la_int64_t)bytes);
    if (range.count > 0) {
        packer->reading.start = range_offset(range.index, range.count, file_bytes);
        text_format(text, sizeof(text), "%" PRIu32 " %" PRIu32 " %" PRIu64, range.index,
                    range.count, file_bytes);
        archive_entry_xattr_add_entry(packer->entry, RANGE_ATTRIBUTE, text, strlen(text));
    }
    int status = find_runs(packer, bytes);
    packer->reading.is_active = status == 0;
    return status;
}

/* The mode lets in nobody whom the ACL keeps out, in case the target cannot keep that. */
static int describe_access(struct packer *packer)
{
    const struct walk *walk = &packer->walk;
    mode_t mode = walk->status.st_mode;
    int may_have_acl = S_ISLNK(mode)    ? 0
                       : walk->is_plain ? 1
                                        : attributes_read(walk->fd, S_ISDIR(mode), packer->entry);
    if (may_have_acl > 0)
        mode = (mode & ~(mode_t)ACCESSPERMS) | file_content_mode(walk->fd, mode);
    archive_entry_set_mode(packer->entry, mode);
    archive_entry_set_uid(packer->entry, walk->status.st_uid);
    archive_entry_set_gid(packer->entry, walk->status.st_gid);
    return may_have_acl < 0 ? may_have_acl : 0;
}

/* Its other names can now be hard links. */
static int note_sent(struct walk *walk, struct error *err)
{
    if (walk->linked == NULL || (walk->linked->sent_as = strdup(walk->path)) != NULL)
        return 0;
    return error_no_memory(err);
}

static int begin_entry(struct packer *packer, struct error *err)
{
    struct walk *walk = &packer->walk;
    const struct stat *status = &walk->status;
    const char *original = walk->linked != NULL ? walk->linked->sent_as : NULL;
    struct archive_entry *entry = archive_entry_clear(packer->entry);
    archive_entry_copy_pathname(entry, walk->path);
    archive_entry_set_mtime(entry, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    int code = describe_access(packer);
    if (original != NULL)
        archive_entry_copy_hardlink(entry, original);
    else if (S_ISLNK(status->st_mode))
        archive_entry_copy_symlink(entry, walk->link);
    else if (S_ISREG(status->st_mode) && code == 0)
        code = describe_file(packer);
    if (code < 0)
        return leave_unread(packer, walk->path, code, err);
    packer->files += !S_ISDIR(status->st_mode) && walk->range.index == 0;
    if (write_header(packer, err) < 0)
        return error_code(err);
    /* libarchive writes the list of the holes only with the first data, which must follow it. */
    if (packer->reading.has_holes && archive_write_data(packer->archive, "", 0) < 0)
        return error_no_memory(err);
    return original == NULL && S_ISLNK(status->st_mode) ? note_sent(walk, err) : 0;
}

/* A hole may have been filled, so a file with any is not given the benefit of the doubt. */
static int compare(const struct watched_file *file, void *context, struct error *err)
{
    const struct reading *reading = context;
    return reading->has_holes
               ? FILE_DIFFERS
               : recheck_bytes(file, reading->start, reading->offset, reading->checksum, err);
}

/* A header gives the size before the bytes, so a file that turns out longer cannot be archived. */
static int check_file(struct packer *packer, struct error *why)
{
    const struct walk *walk = &packer->walk;
    const char *root = walk->listing.root;
    struct watched_file file = { walk->fd, walk->path, walk->status, compare, &packer->reading };
    int code = packer->reading.code;
    uint8_t more;
    if (code < 0 && code != -ENODATA) {
        explain_unread(walk, walk->path, code, why);
        return code;
    }
    int change = recheck_file(&file, (uint64_t)walk->status.st_size, why);
    if (change < 0)
        return change;
    if (change != FILE_SAME)
        return error_set(why, -ESTALE, "%s/%s changed while it was read", root, walk->path);
    if (code < 0 || pread(walk->fd, &more, 1, walk->status.st_size) > 0)
        return error_set(why, -EINVAL,
                         "%s/%s does not have the %" PRIu64
                         " bytes that its size claims, as happens in /proc; copy it first, or send "
                         "it as a stream of its own",
                         root, walk->path, (uint64_t)walk->status.st_size);
    return 0;
}

static int finish_file(struct packer *packer, struct error *err)
{
    struct error why;
    int status = check_file(packer, &why);
    packer->reading = (struct reading){ 0 };
    if (status == 0)
        return note_sent(&packer->walk, err);
    packer->files -= packer->walk.range.index == 0;
    return leave_out(packer, NOTE_WITHDRAWN, &why, err);
}

static int next_entry(struct packer *packer, struct error *err)
{
    struct walk *walk = &packer->walk;
    if (packer->reading.is_active && finish_file(packer, err) < 0)
        return error_code(err);
    int status = walk_next(walk, err);
    if (status < 0)
        return status;
    if (status > 0)
        return walk->code < 0 ? leave_unread(packer, walk->listing.name, walk->code, err)
                              : begin_entry(packer, err);
    packer->has_ended = true;
    archive_write_close(packer->archive);
    return 0;
}

static uint64_t read_bytes(struct packer *packer, uint8_t *data, uint64_t bytes)
{
    struct reading *reading = &packer->reading;
    if (reading->code < 0) {
        memset(data, 0, bytes);
        return bytes;
    }
    ssize_t got = pread(packer->walk.fd, data, bytes, (off_t)(reading->start + reading->offset));
    if (got == 0 || (got < 0 && errno != EINTR))
        reading->code = got == 0 ? -ENODATA : -errno;
    if (got <= 0)
        return 0;
    reading->checksum = checksum_extend(reading->checksum, data, (uint64_t)got);
    return (uint64_t)got;
}

/* libarchive counts the bytes of a hole too, but does not look at them. */
static uint64_t read_file(struct packer *packer, uint8_t *data, uint64_t room)
{
    struct reading *reading = &packer->reading;
    const struct span run = packer->runs[reading->run];
    bool is_hole = reading->offset < run.first;
    uint64_t bytes =
        is_hole ? min_u64(GIB, run.first - reading->offset)
                : read_bytes(packer, data, min_u64(min_u64(GIB, room), run.end - reading->offset));
    packer->in_place = data;
    archive_write_data(packer->archive, data, bytes);
    reading->offset += bytes;
    reading->run += reading->offset == run.end;
    return is_hole ? 0 : bytes;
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
        else if (packer->reading.run < packer->reading.run_count)
            bytes += read_file(packer, data + bytes, room - bytes);
        else
            next_entry(packer, err);
    }
    return bytes;
}

/* The abort tells every kind of reader, and leaves the stream open to another attempt. */
static void fail_for_left_out(struct packer *packer)
{
    uint64_t count = packer->left_out_count;
    packer->input.must_abort = true;
    error_format(&packer->input.error, -EIO, "all was sent but %" PRIu64 " %s: %s", count,
                 count == 1 ? "entry" : "entries, of which the first", packer->first_left_out.text);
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
    else if (request->is_last && packer->left_out_count > 0)
        fail_for_left_out(packer);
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

/* It tells the same dataset from others, whatever has changed in it. */
static void set_tag(struct input *input, const struct listing *listing)
{
    const struct sender_conf *conf = listing->conf;
    const char *const names[] = { listing->root, listing->name, conf->manifest, conf->part };
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        sum = 31 * sum + name_hash(names[i]);
    input->tag = (uint8_t)(2 * (1 + sum % TAG_COUNT));
    memcpy(&input->tag_rest, &sum, sizeof(input->tag_rest));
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
    set_tag(&packer->input, &packer->walk.listing);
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
    if (listing_check_exclusions(conf, err) < 0)
        return error_code(err);
    if (sender->framing == FRAMING_BYTES)
        return 0;
    error_format(err, -EINVAL, "a dataset has no %s framing; use bytes",
                 framing_names[sender->framing]);
    return conf_blame(conf, "sender.framing", err);
}
