#include "payload/dataset/tree.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define OPENINGS_MAX 16

int item_stamp(const struct item *item, int fd)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, item->time };
    /* Owners are not kept, so no file may come to run as the receiver's user. */
    mode_t mode = item->mode & (S_ISDIR(item->mode) ? ALLPERMS : ACCESSPERMS);
    return fchmod(fd, mode) < 0 || futimens(fd, times) < 0 ? -errno : 0;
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
static int enter(const struct tree *tree, int parent, const char *name)
{
    unsigned openings = 0;
    int fd = -1;
    while ((fd = openat(parent, name, FOLDER_FLAGS)) < 0)
        if ((errno != ENOENT || (mkdirat(parent, name, ACCESSPERMS) < 0 && errno != EEXIST)) &&
            !open_up(tree, parent, &openings))
            return -errno;
    return fd;
}

static void forget_parent(struct tree *tree)
{
    if (tree->parent_fd != tree->fd)
        close(tree->parent_fd);
    tree->parent_fd = tree->fd;
    tree->parent_path[0] = '\0';
}

/* Goes to the folder whose path is the first `length` bytes. Returns 0 or -errno. */
static int go_to(struct tree *tree, const char *path, size_t length)
{
    size_t done = strlen(tree->parent_path);
    if (done > length || strncmp(path, tree->parent_path, done) != 0 ||
        (done > 0 && done < length && path[done] != '/'))
        forget_parent(tree);
    for (done = strlen(tree->parent_path); done < length;) {
        size_t start = done + (done > 0);
        done = start + strcspn(path + start, "/");
        memcpy(tree->parent_path, path, done);
        tree->parent_path[done] = '\0';
        int fd = enter(tree, tree->parent_fd, tree->parent_path + start);
        if (fd < 0) {
            forget_parent(tree);
            return fd;
        }
        if (tree->parent_fd != tree->fd)
            close(tree->parent_fd);
        tree->parent_fd = fd;
    }
    return 0;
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
    int status = item->path[0] == '\0' ? 0 : go_to(tree, item->path, strlen(item->path));
    if (status == 0 && item->path[0] != '\0')
        status = item_stamp(item, tree->parent_fd);
    return status == 0 ? 0 : fail(tree, item, status, err);
}

static bool are_alike(const int folders[2], const char *const names[2], bool are_links)
{
    char *data = allocate(2, MIB);
    int fds[2];
    ssize_t got[2];
    bool is_same = true;
    for (size_t i = 0; i < 2; i++)
        fds[i] = openat(folders[i], names[i], O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    do {
        for (size_t i = 0; i < 2; i++)
            got[i] = are_links ? readlinkat(folders[i], names[i], data + i * MIB, MIB)
                               : read(fds[i], data + i * MIB, MIB);
        is_same = got[0] == got[1] && got[0] >= 0 && memcmp(data, data + MIB, (size_t)got[0]) == 0;
    } while (is_same && got[0] > 0 && !are_links);
    for (size_t i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(data);
    return is_same;
}

int tree_put_file(struct tree *tree, const struct item *item, int from, const char *name,
                  struct error *err)
{
    const char *slash = strrchr(item->path, '/');
    const char *last = slash != NULL ? slash + 1 : item->path;
    struct stat there;
    unsigned openings = 0;
    int status = go_to(tree, item->path, slash != NULL ? (size_t)(slash - item->path) : 0);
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

int tree_open(struct tree *tree, const char *path, bool overwrites, struct error *err)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    *tree = (struct tree){ .fd = -1, .parent_fd = -1, .overwrites = overwrites };
    text_format(tree->path, sizeof(tree->path), "%.*s", (int)length, path);
    mkdir(path, ACCESSPERMS);
    tree->parent_fd = tree->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return tree->fd >= 0 ? 0 : error_system(err, -errno, "cannot open the folder %s", path);
}

void tree_close(struct tree *tree)
{
    forget_parent(tree);
    if (tree->fd >= 0)
        close(tree->fd);
}
