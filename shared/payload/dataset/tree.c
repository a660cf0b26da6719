#include "payload/dataset/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/name.h"
#include "payload/dataset/holes.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define OPENINGS_MAX 16

/*
 * Returns whether to try again. A folder that is read-only in the dataset is opened up for each
 * arrival, and closed by the entry that follows its contents, which may be another receiver's.
 */
static bool open_up(const struct tree *tree, int folder, unsigned *openings)
{
    if (errno != EACCES || folder == tree->fd || ++*openings > OPENINGS_MAX)
        return false;
    bool is_open = stamp_open_up(folder);
    errno = EACCES;
    return is_open;
}

/* The kernel hands on the group too, unless the parent could not keep its setgid bit. */
static bool make_folder(const struct tree *tree, const char *name, mode_t mode)
{
    if (mkdirat(tree->parent_fd, name, mode) < 0)
        return errno == EEXIST;
    return tree->parent_group == NO_GROUP ||
           fchownat(tree->parent_fd, name, (uid_t)-1, tree->parent_group, AT_SYMLINK_NOFOLLOW) ==
               0 ||
           errno == EPERM;
}

/* Makes it if need be. Returns a descriptor or -errno. */
static int enter(const struct tree *tree, const char *name, mode_t mode)
{
    unsigned openings = 0;
    int fd = -1;
    while ((fd = openat(tree->parent_fd, name, FOLDER_FLAGS)) < 0)
        if ((errno != ENOENT || !make_folder(tree, name, mode)) &&
            !open_up(tree, tree->parent_fd, &openings))
            return -errno;
    return fd;
}

/* A folder that has its parent's inherited group hands that on, with or without the setgid bit. */
static int examine_parent(struct tree *tree)
{
    struct stat status;
    if (fstat(tree->parent_fd, &status) < 0)
        return -errno;
    tree->is_parent_elsewhere = status.st_dev != tree->device;
    if (status.st_gid != tree->parent_group)
        tree->parent_group = (status.st_mode & S_ISGID) != 0 ? status.st_gid : NO_GROUP;
    return 0;
}

/*
 * A folder is synced even if it was only passed through, since another receiver may have made the
 * next one in it, and not synced that yet.
 */
static int leave_parent(struct tree *tree, int next)
{
    int fd = tree->parent_fd;
    bool must_sync = !tree->syncs_all || tree->is_parent_elsewhere;
    tree->parent_fd = next;
    if (next == tree->fd) {
        tree->parent_path[0] = '\0';
        tree->parent_group = tree->top_group;
        tree->is_parent_elsewhere = false;
    }
    if (fd == tree->fd)
        return 0;
    int status = must_sync && fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return status;
}

/*
 * A folder is private until it is stamped. One that inherits the setgid bit starts with its own
 * mode instead, since a change of the mode may cost it that bit.
 */
static mode_t first_mode(const struct tree *tree, const struct item *item)
{
    return S_IRWXU |
           (tree->parent_group != NO_GROUP ? item->mode & item->allowed & (ACCESSPERMS | S_ISVTX)
                                           : 0);
}

/* Goes to the folder whose path is the first `length` bytes of the item's. Returns 0 or -errno. */
static int go_to(struct tree *tree, const struct item *item, size_t length)
{
    const char *path = item->path;
    size_t done = strlen(tree->parent_path);
    int status = 0;
    if (done > length || strncmp(path, tree->parent_path, done) != 0 ||
        (done > 0 && done < length && path[done] != '/'))
        status = leave_parent(tree, tree->fd);
    for (done = strlen(tree->parent_path); status == 0 && done < length;) {
        size_t start = done + (done > 0);
        done = start + strcspn(path + start, "/");
        memcpy(tree->parent_path, path, done);
        tree->parent_path[done] = '\0';
        int fd = enter(tree, tree->parent_path + start,
                       path[done] == '\0' ? first_mode(tree, item) : item->allowed & ACCESSPERMS);
        status = leave_parent(tree, fd < 0 ? tree->fd : fd);
        if (fd < 0)
            return fd;
        if (status == 0)
            status = examine_parent(tree);
    }
    return status;
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash != NULL ? slash + 1 : path;
}

static int go_to_parent(struct tree *tree, const struct item *item)
{
    size_t start = (size_t)(last_name(item->path) - item->path);
    return go_to(tree, item, start > 0 ? start - 1 : 0);
}

static int fail(const struct tree *tree, const struct item *item, int code, struct error *err)
{
    if (code == -ENOTDIR || code == -ELOOP || code == -EISDIR)
        return error_set(err, code,
                         "cannot write %s/%s, since a file, folder or link of another kind is in "
                         "the way; move that away",
                         tree->path, item->path);
    return error_system(err, code, "cannot write %s/%s", tree->path, item->path);
}

int tree_put_folder(struct tree *tree, const struct item *item, struct error *err)
{
    int status = item->path[0] == '\0' ? 0 : go_to(tree, item, strlen(item->path));
    if (status == 0 && item->path[0] != '\0')
        status = stamp_folder(&tree->stamper, item, tree->parent_fd);
    return status == 0 ? 0 : fail(tree, item, status, err);
}

static bool are_alike(const int folders[2], const char *const names[2], bool are_links)
{
    char data[2][64 * KIB];
    int fds[2];
    ssize_t got[2];
    bool is_same = true;
    for (size_t i = 0; i < 2; i++)
        fds[i] = openat(folders[i], names[i], O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    do {
        for (size_t i = 0; i < 2; i++)
            got[i] = are_links ? readlinkat(folders[i], names[i], data[i], sizeof(data[i]))
                               : read(fds[i], data[i], sizeof(data[i]));
        is_same = got[0] == got[1] && got[0] >= 0 && memcmp(data[0], data[1], (size_t)got[0]) == 0;
    } while (is_same && got[0] > 0 && !are_links);
    for (size_t i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    return is_same;
}

/* `name` in the folder `from` is what is to take the item's place. */
static int check_place(const struct tree *tree, const struct item *item, int from, const char *name,
                       struct error *err)
{
    const char *last = last_name(item->path);
    struct stat there;
    if (!tree->overwrites && !item->may_replace &&
        fstatat(tree->parent_fd, last, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
        ((there.st_mode & S_IFMT) != (item->mode & S_IFMT) ||
         !are_alike((int[]){ from, tree->parent_fd }, (const char *[]){ name, last },
                    S_ISLNK(item->mode))) &&
        fstatat(from, name, &there, AT_SYMLINK_NOFOLLOW) == 0)
        return error_set(err, -ERROR_CONFLICT,
                         "%s/%s already holds other data; move it away, or set receiver.overwrite "
                         "= true",
                         tree->path, item->path);
    return 0;
}

static int move(const struct tree *tree, const struct item *item, int from, const char *name)
{
    unsigned openings = 0;
    while (renameat(from, name, tree->parent_fd, last_name(item->path)) < 0)
        if (!open_up(tree, tree->parent_fd, &openings))
            return -errno;
    return 0;
}

/* Returns whether the entry has the group that it would have if it had been made in the parent. */
static bool take_group(const struct tree *tree, gid_t made_with, int folder, const char *name)
{
    gid_t group = tree->parent_group != NO_GROUP ? tree->parent_group : tree->own_group;
    return tree->stamper.keeps_owners ||
           group == (made_with != NO_GROUP ? made_with : tree->own_group) ||
           fchownat(folder, name, (uid_t)-1, group, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Each of these two makes the spare in the parent, and returns 0 or -errno. */
static int copy_link(struct tree *tree, const struct item *item, int from, const char *name)
{
    char target[PATH_MAX] = "";
    unsigned openings = 0;
    if (readlinkat(from, name, target, sizeof(target) - 1) < 0)
        return -errno;
    while (symlinkat(target, tree->parent_fd, tree->spare_name) < 0)
        if (!open_up(tree, tree->parent_fd, &openings))
            return -errno;
    return stamp_link(&tree->stamper, item, tree->parent_fd, tree->spare_name);
}

static int copy_file(struct tree *tree, struct item *item, int from, const char *name)
{
    struct stat kept;
    unsigned openings = 0;
    int to = -1;
    int fd = openat(from, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    do {
        to = openat(tree->parent_fd, tree->spare_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    0600);
    } while (to < 0 && open_up(tree, tree->parent_fd, &openings));
    int status = to < 0 ? -errno : holes_copy(fd, to);
    if (status == 0)
        status = stamp_file(&tree->stamper, item, to, true);
    if (status == 0 && (fsync(to) < 0 || fstat(to, &kept) < 0))
        status = -errno;
    else if (status == 0)
        item->time = kept.st_mtim; /* that file system may keep a coarser one */
    if (to >= 0)
        close(to);
    close(fd);
    return status;
}

/* A receiver that was killed comes to the same item again, and so removes the spare that it left.
 */
static int put_copy(struct tree *tree, struct item *item, int from, const char *name)
{
    unlinkat(tree->parent_fd, tree->spare_name, 0);
    int status =
        S_ISLNK(item->mode) ? copy_link(tree, item, from, name) : copy_file(tree, item, from, name);
    if (status == 0)
        status = move(tree, item, tree->parent_fd, tree->spare_name);
    if (status < 0)
        unlinkat(tree->parent_fd, tree->spare_name, 0);
    return status;
}

int tree_put_file(struct tree *tree, struct item *item, int from, const char *name,
                  struct error *err)
{
    int status = go_to_parent(tree, item);
    if (status < 0)
        return fail(tree, item, status, err);
    /* One who is not in the group can give it to a file only by making that in its folder. */
    bool can_move = !tree->is_parent_elsewhere && take_group(tree, tree->top_group, from, name);
    if (can_move &&
        renameat2(from, name, tree->parent_fd, last_name(item->path), RENAME_NOREPLACE) == 0)
        return 0;
    if (check_place(tree, item, from, name, err) < 0)
        return error_code(err);
    status = can_move ? move(tree, item, from, name) : -EXDEV;
    item->was_copied = status == -EXDEV;
    if (item->was_copied && S_ISREG(item->mode) && (item->mode & S_IRUSR) == 0)
        fchmodat(from, name, S_IRUSR, 0);
    if (item->was_copied)
        status = put_copy(tree, item, from, name);
    return status == 0 ? 0 : fail(tree, item, status, err);
}

/* Follows no link, and makes nothing. Returns a descriptor or -errno. */
static int open_folder_of(const struct tree *tree, const char *path)
{
    char name[PATH_MAX];
    int fd = fcntl(tree->fd, F_DUPFD_CLOEXEC, 0);
    int code = errno;
    for (const char *slash = NULL; fd >= 0 && (slash = strchr(path, '/')) != NULL;
         path = slash + 1) {
        int next = openat(fd, text_format(name, sizeof(name), "%.*s", (int)(slash - path), path),
                          O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        code = errno;
        close(fd);
        fd = next;
    }
    return fd < 0 ? -code : fd;
}

static int link_as(const struct tree *tree, int from, const char *name, const char *new_name)
{
    unsigned openings = 0;
    while (linkat(from, name, tree->parent_fd, new_name, 0) < 0)
        if (!open_up(tree, tree->parent_fd, &openings))
            return -errno;
    return 0;
}

/* Between two names of one file, a rename does nothing and leaves both. */
static int link_over(const struct tree *tree, const struct item *item, int from, const char *name)
{
    unlinkat(tree->parent_fd, tree->spare_name, 0);
    int status = link_as(tree, from, name, tree->spare_name);
    if (status == 0)
        status = move(tree, item, tree->parent_fd, tree->spare_name);
    unlinkat(tree->parent_fd, tree->spare_name, 0);
    return status;
}

static int put_hard_link(struct tree *tree, struct item *item, int from, struct error *err)
{
    const char *name = last_name(item->original);
    int status = link_as(tree, from, name, last_name(item->path));
    if (status == 0)
        return 0;
    if (check_place(tree, item, from, name, err) < 0)
        return error_code(err);
    if (status == -EEXIST)
        status = link_over(tree, item, from, name);
    if (status == -EXDEV || status == -EPERM || status == -EMLINK || status == -EOPNOTSUPP) {
        stamp_say_unkept(&tree->stamper, UNKEPT_HARD_LINKS, item, strerror(-status));
        status = put_copy(tree, item, from, name);
    }
    return status == 0 ? 0 : fail(tree, item, status, err);
}

int tree_put_hard_link(struct tree *tree, struct item *item, struct error *err)
{
    int status = go_to_parent(tree, item);
    int from = status < 0 ? status : open_folder_of(tree, item->original);
    if (from < 0)
        return fail(tree, item, from, err);
    status = put_hard_link(tree, item, from, err);
    close(from);
    return status;
}

bool tree_has_file(const struct tree *tree, const struct item *item)
{
    struct stat status;
    return fstatat(tree->fd, item->path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && (uint64_t)status.st_size == item->file_bytes &&
           status.st_mtim.tv_sec == item->time.tv_sec;
}

int tree_sync(struct tree *tree, struct error *err)
{
    int status = leave_parent(tree, tree->fd);
    if (status == 0 && (tree->syncs_all ? syncfs : fsync)(tree->fd) < 0)
        status = -errno;
    return status == 0 ? 0 : error_system(err, status, "cannot write %s", tree->path);
}

int tree_check_path(const struct tree *tree, struct error *err)
{
    struct stat held;
    struct stat named;
    if (fstat(tree->fd, &held) == 0 && stat(tree->path, &named) == 0 &&
        held.st_ino == named.st_ino && held.st_dev == named.st_dev)
        return 0;
    return error_set(err, -ESTALE,
                     "%s was removed, moved or replaced while it was being written; put it back "
                     "and start the receiver again, or receive it again with receiver.from = start",
                     tree->path);
}

bool tree_holds_only(const struct tree *tree, const char *name)
{
    DIR *folder = opendir(file_path_of(tree->fd).text);
    const struct dirent *entry = NULL;
    if (folder == NULL)
        return true;
    do {
        entry = readdir(folder);
    } while (entry != NULL &&
             (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
              strcmp(entry->d_name, name) == 0));
    bool is_empty = entry == NULL;
    closedir(folder);
    return is_empty;
}

void tree_init(struct tree *tree, const char *path, const struct conf *conf)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    *tree =
        (struct tree){ .fd = -1,
                       .parent_fd = -1,
                       .own_group = getegid(),
                       .overwrites = conf->receiver.overwrite,
                       .stamper = { .folder = tree->path, .keeps_owners = conf->receiver.owners } };
    text_format(tree->spare_name, sizeof(tree->spare_name),
                PARTIAL_PREFIX "%08" PRIx32 "+%08" PRIx32, name_hash(conf->pipeline.stream),
                name_hash(conf->receiver.name));
    text_format(tree->path, sizeof(tree->path), "%.*s", (int)length, path);
}

int tree_open(struct tree *tree, mode_t mode, struct error *err)
{
    if (mkdir(tree->path, mode) < 0 && errno != EEXIST && !path_is_folder(tree->path))
        return error_system(err, -errno, "cannot make the folder %s", tree->path);
    tree->parent_fd = tree->fd = open(tree->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat top;
    if (tree->fd < 0 || fstat(tree->fd, &top) < 0)
        return error_system(err, -errno, "cannot open the folder %s", tree->path);
    tree->device = top.st_dev;
    tree->parent_group = tree->top_group = (top.st_mode & S_ISGID) != 0 ? top.st_gid : NO_GROUP;
    tree->can_sync_all = file_can_sync_all(tree->fd);
    /* Whoever made it may not have synced it. A mount point may lie where nothing can be synced. */
    int status = file_sync_name(tree->fd, tree->path);
    return status == 0 || status == -EINVAL || status == -EROFS
               ? 0
               : error_system(err, status, "cannot sync the folder of %s", tree->path);
}

void tree_close(struct tree *tree)
{
    if (tree->parent_fd != tree->fd)
        close(tree->parent_fd);
    if (tree->fd >= 0)
        close(tree->fd);
}
