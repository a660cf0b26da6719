#include "payload/dataset/tour.h"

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

int tour_fail(const struct tour *tour, int code, struct error *err)
{
    const char *root = tour->listing.root;
    if (code == -ESTALE)
        error_format(err, code, "%s/%s changed while it was read; send it once it is at rest", root,
                     tour->path);
    else
        error_format(err, code, "cannot read \"%s/%s\": %s; %s", root, tour->path, strerror(-code),
                     code == -ENOTDIR ? "list files by paths that pass through no link"
                                      : "mend that, and start the sender again");
    return listing_blame(&tour->listing, err);
}

static void take_note(struct tour *tour)
{
    const struct listing *listing = &tour->listing;
    struct stat status = { 0 };
    tour->is_split =
        tour->share.count > 1 && listing->count <= SPLIT_CANDIDATES &&
        fstatat(tour->folders[0].fd, listing->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode) &&
        (listing->is_single || (uint64_t)status.st_size >= SPLIT_BYTES_MIN);
    tour->digest = checksum_extend(tour->digest, listing->name, strlen(listing->name) + 1);
    if (!tour->is_split)
        return;
    const uint64_t version[] = { (uint64_t)status.st_size, clock_ns(status.st_mtim) };
    tour->digest = checksum_extend(tour->digest, version, sizeof(version));
}

static int find_name(struct tour *tour, struct error *err)
{
    while (!tour->has_name && !tour->is_over) {
        int status = listing_next(&tour->listing, err);
        if (status < 0 || workers_interrupted())
            return status < 0 ? status : error_set(err, -ECANCELED, "the sender was stopped");
        tour->is_over = status == 0;
        if (status > 0)
            take_note(tour);
        tour->has_name =
            status > 0 && (tour->is_split || tour->share.count <= 1 ||
                           name_hash(tour->listing.name) % tour->share.count == tour->share.index);
    }
    return 0;
}

mode_t tour_mode(const struct tour *tour)
{
    mode_t mode = tour->status.st_mode;
    if (S_ISLNK(mode))
        return mode;
    return (mode & ~(mode_t)ACCESSPERMS) |
           (S_ISDIR(mode) ? tour->folder_mode : file_content_mode(tour->fd, mode));
}

static int stop_at_folder(struct tour *tour, int fd, struct error *err)
{
    if (fstat(fd, &tour->status) < 0)
        return tour_fail(tour, -errno, err);
    tour->folder_mode = file_content_mode(fd, tour->status.st_mode);
    return 1;
}

static int leave_folder(struct tour *tour, struct error *err)
{
    const struct tour_folder *folder = &tour->folders[--tour->depth];
    tour->path[folder->length] = '\0';
    int status = stop_at_folder(tour, folder->fd, err);
    close(folder->fd);
    return status;
}

static int enter_folder(struct tour *tour, int parent, const char *name, struct error *err)
{
    int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return tour_fail(tour, -errno, err);
    tour->folders[tour->depth++] = (struct tour_folder){ fd, strlen(tour->path) };
    return stop_at_folder(tour, fd, err);
}

/* Returns 0 for what is passed over. */
static int visit(struct tour *tour, int parent, const char *name, struct error *err)
{
    tour->has_name = false;
    if (fstatat(parent, name, &tour->status, AT_SYMLINK_NOFOLLOW) < 0)
        return tour_fail(tour, -errno, err);
    if (S_ISDIR(tour->status.st_mode))
        return enter_folder(tour, parent, name, err);
    if (S_ISLNK(tour->status.st_mode)) {
        ssize_t length = readlinkat(parent, name, tour->link, sizeof(tour->link) - 1);
        tour->link[length > 0 ? length : 0] = '\0';
        return length < 0 ? tour_fail(tour, -errno, err) : 1;
    }
    if (!S_ISREG(tour->status.st_mode)) {
        diag_warning("%s/%s is no file, folder or link, and is left out", tour->listing.root,
                     tour->path);
        return 0;
    }
    tour->range = tour->is_split ? tour->share : (struct share){ 0 };
    tour->fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return tour->fd < 0 ? tour_fail(tour, -errno, err) : 1;
}

/* `path` starts with that of the innermost folder, whatever the last stop was. */
static int step(struct tour *tour, struct error *err)
{
    const char *name = tour->listing.name;
    const struct tour_folder *folder = &tour->folders[tour->depth - 1];
    if (tour->depth > 1 && (tour->is_over || strncmp(name, tour->path, folder->length) != 0 ||
                            name[folder->length] != '/'))
        return leave_folder(tour, err);
    size_t start = tour->depth > 1 ? folder->length + 1 : 0;
    size_t end = start + strcspn(name + start, "/");
    memcpy(tour->path, name, end);
    tour->path[end] = '\0';
    return (name[end] == '/' ? enter_folder : visit)(tour, folder->fd, tour->path + start, err);
}

static void close_file(struct tour *tour)
{
    if (tour->fd >= 0)
        close(tour->fd);
    tour->fd = -1;
    tour->range = (struct share){ 0 };
}

int tour_next(struct tour *tour, struct error *err)
{
    int status = 0;
    close_file(tour);
    while (status == 0 && (status = find_name(tour, err)) == 0 &&
           (!tour->is_over || tour->depth > 1))
        status = step(tour, err);
    return status;
}

int tour_open(struct tour *tour, const struct sender_conf *conf, struct error *err)
{
    *tour = (struct tour){ .share = conf_share(conf), .fd = -1 };
    if (listing_open(&tour->listing, conf, err) < 0)
        return error_code(err);
    const char *root = tour->listing.root[0] != '\0' ? tour->listing.root : "/";
    tour->folders[0].fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    tour->depth = tour->folders[0].fd >= 0;
    return tour->depth > 0
               ? 0
               : error_set(err, -errno, "cannot read %s: %s; correct %s", root, strerror(errno),
                           conf->manifest[0] != '\0' ? conf->manifest : "sender.input");
}

void tour_close(struct tour *tour)
{
    close_file(tour);
    while (tour->depth > 0)
        close(tour->folders[--tour->depth].fd);
    listing_close(&tour->listing);
}
