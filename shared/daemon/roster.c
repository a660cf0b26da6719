#include "daemon/roster.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/file.h"
#include "daemon/allocate.h"

#define OWN_PREFIX ".self-"
#define OTHER_PREFIX ".other-"
#define MARK_PREFIX ".cluster-"
#define MARK_FORMAT MARK_PREFIX "%016" PRIx64 "-%016" PRIx64
#define NOTED_PATH_BYTES 160

static const char *path_of(char out[PATH_MAX], const struct roster *roster, const char *id,
                           bool is_own)
{
    return text_format(out, PATH_MAX, "%s/%s%s", roster->folder, is_own ? OWN_PREFIX : OTHER_PREFIX,
                       id);
}

static void add_entry(struct roster *roster, const char *id, bool is_own)
{
    roster->entries = reallocate(roster->entries, roster->count + 1, sizeof(*roster->entries));
    struct roster_entry *entry = &roster->entries[roster->count++];
    text_format(entry->id, sizeof(entry->id), "%s", id);
    entry->is_own = is_own;
}

static void take_name(struct roster *roster, const char *name, bool is_own)
{
    const char *prefix = is_own ? OWN_PREFIX : OTHER_PREFIX;
    size_t length = strlen(prefix);
    if (strncmp(name, prefix, length) == 0 && strlen(name) == length + LOG_DIR_ID_DIGITS)
        add_entry(roster, name + length, is_own);
}

static void take_mark(struct roster *roster, const char *name)
{
    char whole[NAME_MAX + 1];
    char *end = NULL;
    if (strncmp(name, MARK_PREFIX, strlen(MARK_PREFIX)) != 0)
        return;
    struct cluster_mark mark = { .cluster_id = strtoull(name + strlen(MARK_PREFIX), &end, 16) };
    mark.identity = *end == '-' ? strtoull(end + 1, NULL, 16) : 0;
    text_format(whole, sizeof(whole), MARK_FORMAT, mark.cluster_id, mark.identity);
    if (mark.cluster_id != 0 && mark.identity != 0 && strcmp(name, whole) == 0)
        roster->mark = mark;
}

static int is_hidden(const struct dirent *entry)
{
    return entry->d_name[0] == '.';
}

int roster_read(struct roster *roster, const char *folder, struct error *err)
{
    struct dirent **names = NULL;
    *roster = (struct roster){ .folder = folder };
    int count = scandir(folder, &names, is_hidden, alphasort);
    if (count < 0 && errno == ENOENT)
        return error_set(
            err, -ENOENT,
            "the log folder %s does not exist; mount its disk, or make it if it is new", folder);
    if (count < 0)
        return error_system(err, -errno, "cannot read the log folder %s", folder);
    for (int i = 0; i < count; i++) {
        take_name(roster, names[i]->d_name, true);
        take_name(roster, names[i]->d_name, false);
        take_mark(roster, names[i]->d_name);
        free(names[i]);
    }
    free(names);
    return 0;
}

void roster_destroy(struct roster *roster)
{
    free(roster->entries);
}

const char *roster_identity(const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->entries[i].is_own)
            return roster->entries[i].id;
    return NULL;
}

static bool has_entry(const struct roster *roster, const char *id, bool is_own)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->entries[i].is_own == is_own && strcmp(roster->entries[i].id, id) == 0)
            return true;
    return false;
}

static const struct roster *find_owner(const struct roster *rosters, size_t count, const char *id)
{
    for (size_t i = 0; i < count; i++)
        if (has_entry(&rosters[i], id, true))
            return &rosters[i];
    return NULL;
}

static int check_marks(const struct roster *one, const struct roster *other, struct error *err)
{
    if (one->mark.identity == 0 || other->mark.identity == 0 ||
        memcmp(&one->mark, &other->mark, sizeof(one->mark)) == 0)
        return 0;
    return error_set(err, -EEXIST, "%s and %s belong to different %s; list only one of them",
                     one->folder, other->folder,
                     one->mark.cluster_id != other->mark.cluster_id ? "clusters"
                                                                    : "brokers of a cluster");
}

int rosters_check(const struct roster *rosters, size_t count, const char *lost, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++)
            if (check_marks(&rosters[j], &rosters[i], err) < 0)
                return error_code(err);
        const char *id = roster_identity(&rosters[i]);
        const struct roster *twin = id != NULL ? find_owner(rosters, i, id) : NULL;
        if (twin != NULL)
            return error_set(err, -EEXIST, "%s is a copy of %s; list only one of them",
                             rosters[i].folder, twin->folder);
        if (id != NULL && strstr(lost, id) != NULL)
            return error_set(err, -EEXIST,
                             "%s was given up, but is here; take it off the list, or take %s out "
                             "of broker.lost_log_dirs",
                             rosters[i].folder, id);
    }
    return 0;
}

static int explain_missing(const struct roster *roster, const char *id, struct error *err)
{
    char path[PATH_MAX];
    char noted[NOTED_PATH_BYTES] = "";
    int fd = open(path_of(path, roster, id, false), O_RDONLY | O_CLOEXEC);
    bool has_path = fd >= 0 && read(fd, noted, sizeof(noted) - 1) > 0;
    if (fd >= 0)
        close(fd);
    return error_set(err, -ENOENT,
                     "the log folder that was %s is missing; mount and list it, or give up its "
                     "streams with broker.lost_log_dirs = \"%s\", and restart the broker",
                     has_path ? noted : "listed before", id);
}

int rosters_find_missing(const struct roster *rosters, size_t count, const char *lost,
                         struct error *err)
{
    for (const struct roster *roster = rosters; roster < rosters + count; roster++) {
        for (size_t i = 0; i < roster->count; i++) {
            const char *id = roster->entries[i].id;
            if (find_owner(rosters, count, id) == NULL && strstr(lost, id) == NULL)
                return explain_missing(roster, id, err);
        }
    }
    return 0;
}

/* Even an entry that is there is synced, since a broker may have been killed before it did that. */
static int write_entry(struct roster *roster, const char *id, const char *other, struct error *err)
{
    char path[PATH_MAX];
    bool is_own = other == NULL;
    bool is_new = !has_entry(roster, id, is_own);
    path_of(path, roster, id, is_own);
    if (!roster->is_writable)
        return is_new ? error_set(err, -EROFS,
                                  "cannot add a folder while %s cannot be written; mend that first",
                                  roster->folder)
                      : 0;
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, -errno, "cannot create %s", path);
    if (!is_own && write(fd, other, strlen(other)) > 0 && ftruncate(fd, (off_t)strlen(other)) == 0)
        fdatasync(fd);
    int status = file_sync_name(fd, path);
    close(fd);
    if (status < 0)
        return error_system(err, status, "cannot sync %s", path);
    if (is_new)
        add_entry(roster, id, is_own);
    return 0;
}

int roster_mark(const struct roster *roster, struct cluster_mark mark, struct error *err)
{
    char path[PATH_MAX];
    if (path_format(path, err, "%s/" MARK_FORMAT, roster->folder, mark.cluster_id, mark.identity) <
        0)
        return error_code(err);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, -errno, "cannot create %s", path);
    int status = file_sync_name(fd, path);
    close(fd);
    return status == 0 ? 0 : error_system(err, status, "cannot sync %s", path);
}

static int ensure_identity(struct roster *roster, struct error *err)
{
    char id[LOG_DIR_ID_DIGITS + 1];
    uint64_t number = 0;
    if (roster_identity(roster) != NULL)
        return write_entry(roster, roster_identity(roster), NULL, err);
    if (getentropy(&number, sizeof(number)) < 0)
        return error_system(err, -errno, "cannot make an identity for %s", roster->folder);
    return write_entry(roster, text_format(id, sizeof(id), "%016" PRIx64, number), NULL, err);
}

static void forget_lost(const struct roster *roster, const char *lost)
{
    char path[PATH_MAX];
    for (size_t i = 0; i < roster->count && roster->is_writable; i++)
        if (strstr(lost, roster->entries[i].id) != NULL)
            unlink(path_of(path, roster, roster->entries[i].id, false));
}

/* All have an identity before any is told of another, so a crash leaves none looking missing. */
int rosters_update(struct roster *rosters, size_t count, const char *lost, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        forget_lost(&rosters[i], lost);
        if (count > 1 && ensure_identity(&rosters[i], err) < 0)
            return error_code(err);
    }
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            if (i != j &&
                write_entry(&rosters[i], roster_identity(&rosters[j]), rosters[j].folder, err) < 0)
                return error_code(err);
    return 0;
}
