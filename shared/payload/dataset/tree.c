#include "payload/dataset/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "payload/outmode.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define OPENINGS_MAX 16

int item_stamp(const struct item *item, int fd)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, item->time };
    /* Owners are not kept, so no file may come to run as the receiver's user. */
    mode_t mode = item->mode & item->allowed & (S_ISDIR(item->mode) ? ALLPERMS : ACCESSPERMS);
    return outmode_set(fd, mode) < 0 || futimens(fd, times) < 0 ? -errno : 0;
}

/*
 * Returns whether to try again. A folder that is read-only in the dataset is opened up for each
 * arrival, and closed by the entry that follows its contents, which may be another receiver's.
 */
static bool open_up(const struct tree *tree, int folder, unsigned *openings)
{
    struct stat status;
    if (errno != EACCES || folder == tree->fd || ++*openings > OPENINGS_MAX)
        return false;
    bool is_open = fstat(folder, &status) == 0 && fchmod(folder, status.st_mode | S_IRWXU) == 0;
    errno = EACCES;
    return is_open;
}

/* Makes it if need be. Returns a descriptor or -errno. */
static int enter(const struct tree *tree, int parent, const char *name, mode_t mode)
{
    unsigned openings = 0;
    int fd = -1;
    while ((fd = openat(parent, name, FOLDER_FLAGS)) < 0)
        if ((errno != ENOENT || (mkdirat(parent, name, mode) < 0 && errno != EEXIST)) &&
            !open_up(tree, parent, &openings))
            return -errno;
    return fd;
}

/*
 * A folder is synced even if it was only passed through, since another receiver may have made the
 * next one in it, and not synced that yet.
 */
static int leave_parent(struct tree *tree, int next)
{
    int fd = tree->parent_fd;
    tree->parent_fd = next;
    if (next == tree->fd)
        tree->parent_path[0] = '\0';
    if (fd == tree->fd)
        return 0;
    int status = !tree->syncs_all && fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return status;
}

/*
 * Goes to the folder whose path is the first `length` bytes of the item's. A folder that is the
 * item is private until it is stamped. Returns 0 or -errno.
 */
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
        int fd = enter(tree, tree->parent_fd, tree->parent_path + start,
                       path[done] == '\0' ? S_IRWXU : item->allowed & ACCESSPERMS);
        status = leave_parent(tree, fd < 0 ? tree->fd : fd);
        if (fd < 0)
            return fd;
    }
    return status;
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
        status = item_stamp(item, tree->parent_fd);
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

int tree_put_file(struct tree *tree, const struct item *item, int from, const char *name,
                  struct error *err)
{
    const char *slash = strrchr(item->path, '/');
    const char *last = slash != NULL ? slash + 1 : item->path;
    struct stat there;
    unsigned openings = 0;
    int status = go_to(tree, item, slash != NULL ? (size_t)(slash - item->path) : 0);
    if (status < 0)
        return fail(tree, item, status, err);
    if (!tree->overwrites && fstatat(tree->parent_fd, last, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
        ((there.st_mode & S_IFMT) != (item->mode & S_IFMT) ||
         !are_alike((int[]){ from, tree->parent_fd }, (const char *[]){ name, last },
                    S_ISLNK(item->mode))) &&
        fstatat(from, name, &there, AT_SYMLINK_NOFOLLOW) == 0)
        return error_set(err, -ERROR_CONFLICT,
                         "%s/%s already holds other data; move it away, or set receiver.overwrite "
                         "= true",
                         tree->path, item->path);
    while (renameat(from, name, tree->parent_fd, last) < 0)
        if (!open_up(tree, tree->parent_fd, &openings))
            return fail(tree, item, -errno, err);
    return 0;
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

void tree_init(struct tree *tree, const char *path, bool overwrites)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    *tree = (struct tree){ .fd = -1, .parent_fd = -1, .overwrites = overwrites };
    text_format(tree->path, sizeof(tree->path), "%.*s", (int)length, path);
}

int tree_open(struct tree *tree, mode_t mode, struct error *err)
{
    if (mkdir(tree->path, mode) < 0 && errno != EEXIST && !path_is_folder(tree->path))
        return error_system(err, -errno, "cannot make the folder %s", tree->path);
    tree->parent_fd = tree->fd = open(tree->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tree->fd < 0)
        return error_system(err, -errno, "cannot open the folder %s", tree->path);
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
