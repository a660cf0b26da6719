/* Each object is a file. It is synced with its name, as the broker's streams are. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/path.h"
#include "daemon/allocate.h"
#include "host/identity.h"
#include "weir/mix/target.h"

struct folder_target {
    struct target target;
    int folder;
    bool is_direct;
    char path[PATH_MAX];
    size_t existing_length; /* of the part of the path that was there before */
};

static const struct folder_target *own(const struct target *target)
{
    return (const struct folder_target *)target;
}

static int open_object(const struct call *call, int flags, struct error *err)
{
    const struct folder_target *target = own(call->target);
    int file = openat(target->folder, call->object->name,
                      flags | O_CLOEXEC | (target->is_direct ? O_DIRECT : 0), 0600);
    if (file < 0 && errno == EINVAL && target->is_direct)
        return error_set(err, -EINVAL, "%s refuses O_DIRECT; use file://", target->path);
    return file >= 0 ? file : error_system(err, -errno, "cannot open it in %s", target->path);
}

static int check_cancelled(const struct call *call, struct error *err)
{
    return *call->is_cancelled ? error_set(err, -ECANCELED, "the run has ended") : 0;
}

static int sync_names(const struct folder_target *target, struct error *err)
{
    return fsync(target->folder) == 0 ? 0
                                      : error_system(err, -errno, "cannot sync %s", target->path);
}

/* Direct I/O writes whole blocks, so the last is cut back afterwards. */
static int write_object(const struct call *call, int file, struct error *err)
{
    const struct folder_target *target = own(call->target);
    const struct object *object = call->object;
    uint64_t total = target->is_direct ? align_up(object->bytes, BLOCK_BYTES) : object->bytes;
    for (uint64_t offset = 0; offset < total;) {
        uint64_t bytes = min_u64(total - offset, TARGET_BUFFER_BYTES);
        object_fill(object, offset, call->buffer, bytes);
        ssize_t written = write(file, call->buffer, bytes);
        if (written < 0)
            return error_system(err, -errno, "cannot write it in %s", target->path);
        if (check_cancelled(call, err) < 0)
            return error_code(err);
        offset += (uint64_t)written;
    }
    if ((total > object->bytes && ftruncate(file, (off_t)object->bytes) < 0) || fdatasync(file) < 0)
        return error_system(err, -errno, "cannot sync it in %s", target->path);
    return sync_names(target, err);
}

static void discard(const struct target *target, const struct object *object)
{
    unlinkat(own(target)->folder, object->name, 0);
}

static int put(const struct call *call, struct error *err)
{
    int file = open_object(call, O_WRONLY | O_CREAT | O_EXCL, err);
    int status = file < 0 ? file : write_object(call, file, err);
    if (file >= 0)
        close(file);
    if (status < 0 && status != -EEXIST)
        discard(call->target, call->object);
    return status;
}

static int read_object(const struct call *call, int file, struct error *err)
{
    uint64_t offset = 0;
    for (;;) {
        uint64_t wanted =
            min_u64(align_up(call->object->bytes - offset + 1, BLOCK_BYTES), TARGET_BUFFER_BYTES);
        ssize_t bytes = read(file, call->buffer, wanted);
        if (bytes < 0)
            return error_system(err, -errno, "cannot read it in %s", own(call->target)->path);
        if (object_verify(call->object, offset, call->buffer, (uint64_t)bytes, err) < 0 ||
            check_cancelled(call, err) < 0)
            return error_code(err);
        offset += (uint64_t)bytes;
        if (bytes == 0 || (offset == call->object->bytes && (uint64_t)bytes < wanted))
            return object_verify_size(call->object, offset, err);
    }
}

static int get(const struct call *call, struct error *err)
{
    int file = open_object(call, O_RDONLY, err);
    if (file < 0)
        return file;
    int status = read_object(call, file, err);
    close(file);
    return status;
}

static int list(const struct call *call, struct error *err)
{
    const char *path = own(call->target)->path;
    DIR *folder = opendir(path);
    bool is_listed = false;
    if (folder == NULL)
        return error_system(err, -errno, "cannot list %s", path);
    for (const struct dirent *entry = NULL; (entry = readdir(folder)) != NULL;)
        is_listed |= strcmp(entry->d_name, call->object->name) == 0;
    closedir(folder);
    return is_listed ? 0 : error_set(err, -ENOENT, "it is missing from %s", path);
}

static int look_up(const struct call *call, struct error *err)
{
    const struct folder_target *target = own(call->target);
    struct stat status;
    if (fstatat(target->folder, call->object->name, &status, 0) < 0)
        return error_system(err, -errno, "cannot find it in %s", target->path);
    return object_verify_size(call->object, (uint64_t)status.st_size, err);
}

static int erase(const struct call *call, struct error *err)
{
    const struct folder_target *target = own(call->target);
    if (unlinkat(target->folder, call->object->name, 0) < 0)
        return error_system(err, -errno, "cannot remove it from %s", target->path);
    return sync_names(target, err);
}

/* Those above it that were made for it go too, unless another host or program is using them. */
static void remove_folders(struct folder_target *target)
{
    if (rmdir(target->path) < 0 && target->folder >= 0)
        diag_warning("cannot remove %s: %s", target->path, strerror(errno));
    for (char *slash = NULL; (slash = strrchr(target->path, '/')) != NULL &&
                             slash > target->path + target->existing_length;) {
        *slash = '\0';
        rmdir(target->path);
    }
}

static void destroy(struct target *base, bool keeps_objects)
{
    struct folder_target *target = (struct folder_target *)base;
    if (target->folder >= 0)
        close(target->folder);
    if (!keeps_objects)
        remove_folders(target);
    json_decref(base->facts);
    free(target);
}

static int make_folders(struct folder_target *target, struct error *err)
{
    char *path = target->path;
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, ACCESSPERMS) == 0)
            target->existing_length = min_u64(target->existing_length, (size_t)(slash - path) - 1);
        *slash = '/';
    }
    if (mkdir(path, 0700) < 0)
        return error_system(err, -errno, "cannot make the folder %s", path);
    target->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return target->folder >= 0 ? 0 : error_system(err, -errno, "cannot open %s", path);
}

struct target *folder_target_create(struct mix_target where, const char *name, struct error *err)
{
    struct folder_target *target = allocate(1, sizeof(*target));
    const char *slash = where.folder[strlen(where.folder) - 1] == '/' ? "" : "/";
    target->target = (struct target){ .perform = { put, get, list, look_up, erase },
                                      .discard = discard,
                                      .destroy = destroy };
    target->folder = -1;
    target->is_direct = where.kind == TARGET_DIRECT;
    target->existing_length = PATH_MAX - 1;
    if (path_format(target->path, err, "%s%s%s", where.folder, slash, name) < 0 ||
        make_folders(target, err) < 0) {
        destroy(&target->target, err->code == -EEXIST || err->code == -ENAMETOOLONG);
        return NULL;
    }
    target->target.facts = json_pack("{ss so?}", "folder", target->path, "file_system",
                                     identity_of_file_system(target->path));
    return &target->target;
}
