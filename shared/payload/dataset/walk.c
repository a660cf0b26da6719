#include "payload/dataset/walk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/name.h"
#include "payload/dataset/item.h"
#include "reactor/workers.h"

/* Every sender must ask for a file's size to split it. Many files balance without that. */
#define SPLIT_CANDIDATES 1024

int walk_fail(const struct walk *walk, int code, struct error *err)
{
    const char *root = walk->listing.root;
    if (code == -ESTALE)
        error_format(err, code, "%s/%s changed while it was read; send it once it is at rest", root,
                     walk->path);
    else
        error_format(err, code, "cannot read \"%s/%s\": %s; %s", root, walk->path, strerror(-code),
                     code == -ENOTDIR ? "list files by paths that pass through no link"
                                      : "mend that, and start the sender again");
    return listing_add_context(&walk->listing, err);
}

static void add_to_digest(struct walk *walk)
{
    const struct listing *listing = &walk->listing;
    struct stat status = { 0 };
    walk->is_split =
        walk->share.count > 1 && listing->count <= SPLIT_CANDIDATES &&
        fstatat(walk->folders[0].fd, listing->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode) &&
        (listing->is_single || (uint64_t)status.st_size >= SPLIT_BYTES_MIN);
    walk->digest = checksum_extend(walk->digest, listing->name, strlen(listing->name) + 1);
    if (!walk->is_split)
        return;
    const uint64_t version[] = { (uint64_t)status.st_size, clock_ns(status.st_mtim) };
    walk->digest = checksum_extend(walk->digest, version, sizeof(version));
}

static int find_name(struct walk *walk, struct error *err)
{
    while (!walk->has_name && !walk->is_over) {
        int status = listing_next(&walk->listing, err);
        if (status < 0 || workers_interrupted())
            return status < 0 ? status : error_set(err, -ECANCELED, "the sender was stopped");
        walk->is_over = status == 0;
        if (status > 0)
            add_to_digest(walk);
        walk->has_name =
            status > 0 && (walk->is_split || walk->share.count <= 1 ||
                           name_hash(walk->listing.name) % walk->share.count == walk->share.index);
    }
    return 0;
}

mode_t walk_mode(const struct walk *walk)
{
    mode_t mode = walk->status.st_mode;
    if (S_ISLNK(mode))
        return mode;
    return (mode & ~(mode_t)ACCESSPERMS) |
           (S_ISDIR(mode) ? walk->folder_mode : file_content_mode(walk->fd, mode));
}

static int stop_at_folder(struct walk *walk, int fd, struct error *err)
{
    if (fstat(fd, &walk->status) < 0)
        return walk_fail(walk, -errno, err);
    walk->folder_mode = file_content_mode(fd, walk->status.st_mode);
    return 1;
}

static int leave_folder(struct walk *walk, struct error *err)
{
    const struct walk_folder *folder = &walk->folders[--walk->depth];
    walk->path[folder->length] = '\0';
    int status = stop_at_folder(walk, folder->fd, err);
    close(folder->fd);
    return status;
}

static int enter_folder(struct walk *walk, int parent, const char *name, struct error *err)
{
    int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return walk_fail(walk, -errno, err);
    walk->folders[walk->depth++] = (struct walk_folder){ fd, strlen(walk->path) };
    return stop_at_folder(walk, fd, err);
}

/* Returns 0 for what is passed over. */
static int visit(struct walk *walk, int parent, const char *name, struct error *err)
{
    walk->has_name = false;
    if (fstatat(parent, name, &walk->status, AT_SYMLINK_NOFOLLOW) < 0)
        return walk_fail(walk, -errno, err);
    if (S_ISDIR(walk->status.st_mode))
        return enter_folder(walk, parent, name, err);
    if (S_ISLNK(walk->status.st_mode)) {
        ssize_t length = readlinkat(parent, name, walk->link, sizeof(walk->link) - 1);
        walk->link[length > 0 ? length : 0] = '\0';
        return length < 0 ? walk_fail(walk, -errno, err) : 1;
    }
    if (!S_ISREG(walk->status.st_mode)) {
        diag_warning("%s/%s is no file, folder or link, and is left out", walk->listing.root,
                     walk->path);
        return 0;
    }
    walk->range = walk->is_split ? walk->share : (struct share){ 0 };
    walk->fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return walk->fd < 0 ? walk_fail(walk, -errno, err) : 1;
}

/* `path` starts with that of the innermost folder, whatever the last stop was. */
static int step(struct walk *walk, struct error *err)
{
    const char *name = walk->listing.name;
    const struct walk_folder *folder = &walk->folders[walk->depth - 1];
    if (walk->depth > 1 && (walk->is_over || strncmp(name, walk->path, folder->length) != 0 ||
                            name[folder->length] != '/'))
        return leave_folder(walk, err);
    size_t start = walk->depth > 1 ? folder->length + 1 : 0;
    size_t end = start + strcspn(name + start, "/");
    memcpy(walk->path, name, end);
    walk->path[end] = '\0';
    return (name[end] == '/' ? enter_folder : visit)(walk, folder->fd, walk->path + start, err);
}

static void close_file(struct walk *walk)
{
    if (walk->fd >= 0)
        close(walk->fd);
    walk->fd = -1;
    walk->range = (struct share){ 0 };
}

int walk_next(struct walk *walk, struct error *err)
{
    int status = 0;
    close_file(walk);
    while (status == 0 && (status = find_name(walk, err)) == 0 &&
           (!walk->is_over || walk->depth > 1))
        status = step(walk, err);
    return status;
}

int walk_open(struct walk *walk, const struct sender_conf *conf, struct error *err)
{
    *walk = (struct walk){ .share = conf_share(conf), .fd = -1 };
    if (listing_open(&walk->listing, conf, err) < 0)
        return error_code(err);
    const char *root = walk->listing.root[0] != '\0' ? walk->listing.root : "/";
    walk->folders[0].fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    walk->depth = walk->folders[0].fd >= 0;
    return walk->depth > 0
               ? 0
               : error_set(err, -errno, "cannot read %s: %s; correct %s", root, strerror(errno),
                           conf->manifest[0] != '\0' ? conf->manifest : "sender.input");
}

void walk_close(struct walk *walk)
{
    close_file(walk);
    while (walk->depth > 0)
        close(walk->folders[--walk->depth].fd);
    listing_close(&walk->listing);
}
