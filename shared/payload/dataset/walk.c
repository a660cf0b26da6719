#include "payload/dataset/walk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/diag.h"
#include "payload/dataset/item.h"
#include "reactor/workers.h"

/* Every sender must ask for a file's size to split it. Many files balance without that. */
#define SPLIT_CANDIDATES 1024

/* Makes a stop of a name that cannot be read. */
static int stop_unread(struct walk *walk, int code)
{
    walk->has_name = false;
    walk->code = code;
    return 1;
}

static bool is_own(const struct walk *walk)
{
    return walk->share.count <= 1 ||
           links_hash(&walk->links, walk->listing.name) % walk->share.count == walk->share.index;
}

static bool has_several_names(const struct walk *walk, const struct stat *status)
{
    return status->st_nlink > 1 && !walk->is_plain && !walk->listing.is_single;
}

static void add_to_digest(struct walk *walk)
{
    const struct listing *listing = &walk->listing;
    struct stat status = { 0 };
    walk->is_split =
        walk->share.count > 1 && listing->count <= SPLIT_CANDIDATES &&
        fstatat(walk->folders[0].fd, listing->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode) && !has_several_names(walk, &status) &&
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
        if (status > 0 && walk->listing.code == 0)
            add_to_digest(walk);
        walk->has_name = status > 0 && (walk->listing.code != 0 || walk->is_split || is_own(walk));
    }
    return 0;
}

static int leave_folder(struct walk *walk, struct error *err)
{
    const struct walk_folder *folder = &walk->folders[--walk->depth];
    walk->path[folder->length] = '\0';
    walk->fd = folder->fd;
    walk->owns_fd = true;
    return fstat(walk->fd, &walk->status) == 0
               ? 1
               : error_system(err, -errno, "cannot read %s/%s", walk->listing.root, walk->path);
}

static int enter_folder(struct walk *walk, int parent, const char *name)
{
    walk->fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    walk->owns_fd = walk->fd < 0 || fstat(walk->fd, &walk->status) < 0;
    if (walk->owns_fd)
        return stop_unread(walk, -errno);
    walk->folders[walk->depth++] = (struct walk_folder){ walk->fd, strlen(walk->path) };
    return 1;
}

/* Returns whether this sender is to send the name. */
static int take_linked_name(struct walk *walk, struct error *err)
{
    if (walk->share.count > 1 && !walk->links.is_surveyed &&
        links_survey(&walk->links, walk->listing.conf, walk->folders[0].fd, err) < 0)
        return error_code(err);
    if (!is_own(walk))
        return 0;
    if ((walk->linked = links_find(&walk->links, &walk->status, walk->path)) == NULL)
        return error_no_memory(err);
    /* A manifest may give a name twice. */
    return walk->linked->sent_as == NULL || strcmp(walk->linked->sent_as, walk->path) != 0;
}

/* Returns 0 for what is passed over. */
static int visit(struct walk *walk, int parent, const char *name, struct error *err)
{
    walk->has_name = false;
    if (fstatat(parent, name, &walk->status, AT_SYMLINK_NOFOLLOW) < 0)
        return stop_unread(walk, -errno);
    if (S_ISDIR(walk->status.st_mode))
        return enter_folder(walk, parent, name);
    if (!S_ISREG(walk->status.st_mode) && !S_ISLNK(walk->status.st_mode)) {
        diag_warning("%s/%s is no file, folder or link, and is left out", walk->listing.root,
                     walk->path);
        return 0;
    }
    int status =
        !walk->is_split && has_several_names(walk, &walk->status) ? take_linked_name(walk, err) : 1;
    if (status <= 0) {
        walk->linked = NULL;
        return status;
    }
    if (S_ISLNK(walk->status.st_mode)) {
        ssize_t length = readlinkat(parent, name, walk->link, sizeof(walk->link) - 1);
        walk->link[length > 0 ? length : 0] = '\0';
        return length < 0 ? stop_unread(walk, -errno) : 1;
    }
    walk->range = walk->is_split ? walk->share : (struct share){ 0 };
    walk->fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    walk->owns_fd = true;
    return walk->fd < 0 ? stop_unread(walk, -errno) : 1;
}

/* `path` starts with that of the innermost folder, whatever the last stop was. */
static int step(struct walk *walk, struct error *err)
{
    const char *name = walk->listing.name;
    const struct walk_folder *folder = &walk->folders[walk->depth - 1];
    if (walk->has_name && walk->listing.code != 0)
        return stop_unread(walk, walk->listing.code);
    if (walk->depth > 1 && (walk->is_over || strncmp(name, walk->path, folder->length) != 0 ||
                            name[folder->length] != '/'))
        return leave_folder(walk, err);
    size_t start = walk->depth > 1 ? folder->length + 1 : 0;
    size_t end = start + strcspn(name + start, "/");
    memcpy(walk->path, name, end);
    walk->path[end] = '\0';
    return name[end] == '/' ? enter_folder(walk, folder->fd, walk->path + start)
                            : visit(walk, folder->fd, walk->path + start, err);
}

static void leave_stop(struct walk *walk)
{
    if (walk->fd >= 0 && walk->owns_fd)
        close(walk->fd);
    walk->fd = -1;
    walk->code = 0;
    walk->range = (struct share){ 0 };
    walk->linked = NULL;
}

int walk_next(struct walk *walk, struct error *err)
{
    int status = 0;
    leave_stop(walk);
    while (status == 0 && (status = find_name(walk, err)) == 0 &&
           (!walk->is_over || walk->depth > 1))
        status = step(walk, err);
    return status;
}

int walk_open(struct walk *walk, const struct sender_conf *conf, bool is_plain, struct error *err)
{
    *walk = (struct walk){ .share = conf_share(conf), .is_plain = is_plain, .fd = -1 };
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
    leave_stop(walk);
    while (walk->depth > 0)
        close(walk->folders[--walk->depth].fd);
    listing_close(&walk->listing);
    links_destroy(&walk->links);
}
