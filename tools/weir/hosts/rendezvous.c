#include "weir/hosts/rendezvous.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/hosts/redis.h"

#define SCHEME "redis://"
#define SECRET "key"
#define ENTRY "entry"

static const char *path_of(const struct rendezvous *rendezvous, const char *name,
                           char path[PATH_MAX])
{
    return text_format(path, PATH_MAX, "%s/%s", rendezvous->folder, name);
}

int rendezvous_open(struct rendezvous *rendezvous, const char *location, const char *job,
                    bool needs_secret, struct error *err)
{
    bool is_redis = location != NULL && strncmp(location, SCHEME, strlen(SCHEME)) == 0;
    const char *parent = location != NULL && !is_redis ? location : ".";
    *rendezvous = (struct rendezvous){ .job = job, .needs_secret = needs_secret };
    if (!path_is_folder(parent))
        return error_set(err, -ERROR_CONFLICT,
                         "--rendezvous: %s is no folder; give one that all ranks share, or " SCHEME
                         "HOST:PORT",
                         parent);
    if (path_format(rendezvous->folder, err, "%s/.weir-ranks-%s", parent, job) < 0)
        return error_code(err);
    return is_redis ? redis_open(&rendezvous->redis, location + strlen(SCHEME), err) : 0;
}

/* Another user's would let that user choose the secret. */
static bool is_own(const char *folder)
{
    struct stat status;
    /* Opening it has NFS look again, where it would remember that a name was missing. */
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_private = fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
                      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    if (fd >= 0)
        close(fd);
    return is_private;
}

static void empty_folder(const struct rendezvous *rendezvous)
{
    char path[PATH_MAX];
    unlink(path_of(rendezvous, ENTRY, path));
    unlink(path_of(rendezvous, SECRET, path));
}

static int make_folder(struct rendezvous *rendezvous, struct error *err)
{
    int code = mkdir(rendezvous->folder, S_IRWXU) < 0 ? errno : EPERM;
    if (!is_own(rendezvous->folder))
        return error_set(err, -ERROR_CONFLICT,
                         "cannot make %s: %s; give --rendezvous a shared folder that you can write",
                         rendezvous->folder, strerror(code));
    rendezvous->has_folder = true;
    empty_folder(rendezvous);
    return 0;
}

int rendezvous_publish(struct rendezvous *rendezvous, const json_t *entry, uint64_t lifetime_ns,
                       struct key *key, struct error *err)
{
    char path[PATH_MAX];
    if ((rendezvous->needs_secret || rendezvous->redis == NULL) && make_folder(rendezvous, err) < 0)
        return error_code(err);
    if (rendezvous->needs_secret &&
        (key_generate(path_of(rendezvous, SECRET, path), err) < 0 || key_load(key, path, err) < 0))
        return error_code(err);
    if (rendezvous->redis == NULL)
        return json_dump_file(entry, path_of(rendezvous, ENTRY, path), 0) < 0
                   ? error_system(err, -errno, "cannot write %s", path)
                   : 0;
    rendezvous->has_entry =
        redis_put(rendezvous->redis, rendezvous->job, entry, lifetime_ns, err) == 0;
    return rendezvous->has_entry ? 0 : error_code(err);
}

json_t *rendezvous_fetch(struct rendezvous *rendezvous, struct key *key)
{
    char path[PATH_MAX];
    struct error not_yet;
    text_format(path, sizeof(path), "%s", rendezvous->folder);
    *strrchr(path, '/') = '\0';
    is_own(path); /* only so that NFS looks at the parent again */
    if ((rendezvous->needs_secret || rendezvous->redis == NULL) && !is_own(rendezvous->folder))
        return NULL;
    if (rendezvous->needs_secret && key_load(key, path_of(rendezvous, SECRET, path), &not_yet) < 0)
        return NULL;
    return rendezvous->redis != NULL ? redis_get(rendezvous->redis, rendezvous->job)
                                     : json_load_file(path_of(rendezvous, ENTRY, path), 0, NULL);
}

void rendezvous_close(struct rendezvous *rendezvous)
{
    if (rendezvous->has_folder) {
        empty_folder(rendezvous);
        rmdir(rendezvous->folder);
    }
    if (rendezvous->redis != NULL)
        redis_close(rendezvous->redis, rendezvous->has_entry ? rendezvous->job : NULL);
}
