#include "store/modes.h"

#include <string.h>

#include "store/folder.h"

struct mode_walk {
    struct disk *disk;
    const char *log_dir;
    struct folder stream;
    bool is_stream;
    bool is_empty;
    bool is_shared;
    struct error *err;
};

/* With the name ".", it is the folder itself, even if that is reached by a symbolic link. */
static void make_private(struct mode_walk *walk, const char *folder, const char *name)
{
    char path[PATH_MAX];
    text_format(path, sizeof(path), "%s/%s", folder, name);
    int status = walk->disk->ops->make_private(walk->disk, path);
    if (status < 0 && status != -ENOENT && walk->err->code == 0)
        error_format_system(walk->err, status, "cannot close %s to other users",
                            strcmp(name, ".") == 0 ? folder : path);
}

static void visit_file(const char *name, void *context)
{
    struct mode_walk *walk = context;
    walk->is_empty = false;
    if (!folder_owns_name(name))
        return;
    walk->is_stream = true;
    make_private(walk, walk->stream.path, name);
}

static void visit_stream(const char *name, void *context)
{
    struct mode_walk *walk = context;
    struct error ignored;
    walk->is_stream = false;
    walk->is_empty = true;
    bool is_listed = name_check(name, &ignored) == 0 &&
                     folder_init(&walk->stream, walk->disk, walk->log_dir, name, &ignored) == 0 &&
                     walk->disk->ops->list(walk->disk, walk->stream.path, visit_file, walk) == 0;
    if (walk->is_stream)
        make_private(walk, walk->stream.path, ".");
    else if (!(is_listed && walk->is_empty) && strcmp(name, "lost+found") != 0)
        walk->is_shared = true;
}

int log_make_private(struct disk *disk, const char *log_dir, struct error *err)
{
    struct mode_walk walk = { .disk = disk, .log_dir = log_dir, .err = err };
    err->code = 0;
    make_private(&walk, log_dir, LOCK_NAME);
    int status = disk->ops->list(disk, log_dir, visit_stream, &walk);
    if (status < 0)
        return error_system(err, status, "cannot list %s", log_dir);
    if (!walk.is_shared)
        make_private(&walk, log_dir, ".");
    return err->code;
}
