/* What the broker's log needs: io_uring, O_DIRECT and room. */
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "daemon/roster.h"
#include "host/kernel.h"
#include "reactor/files.h"
#include "reactor/uring.h"
#include "weir/doctor/checks.h"

/* In a child, since a seccomp filter may kill the caller. Returns an errno. */
static int try_io_uring(void)
{
    struct error err;
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        _exit(-uring_probe(&err));
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

static const char *explain_refusal(int code)
{
    uint64_t disabled = 0;
    kernel_read_number(&disabled, "/proc/sys/kernel", "io_uring_disabled");
    if (code == EPERM && disabled != 0)
        return "the sysctl kernel.io_uring_disabled turns it off; run \"sysctl "
               "kernel.io_uring_disabled=0\", and keep that in /etc/sysctl.d";
    if (code != ENOMEM && code != EOPNOTSUPP && prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER)
        return "a seccomp filter refuses it; allow io_uring_setup, io_uring_enter and "
               "io_uring_register in the container's seccomp profile, or @aio in the unit's "
               "SystemCallFilter=";
    if (code == ENOSYS || code == EOPNOTSUPP)
        return "this kernel lacks it; boot a newer one (on RHEL, 9.3 or later)";
    if (code == ENOMEM)
        return "its rings do not fit the locked-memory limit; raise \"ulimit -l\"";
    return "the kernel refuses it; look for a denial by SELinux with \"ausearch -m avc\", and "
           "allow it";
}

static void examine_io_uring(struct checks *checks)
{
    enum io_engine engine = checks->conf->broker.io_engine;
    int code = engine != ENGINE_THREADS ? try_io_uring() : 0;
    bool is_fatal = engine == ENGINE_IO_URING || code == EINTR;
    if (code == 0)
        checks_add_finding(checks, FINDING_OK, "io_uring",
                           engine == ENGINE_THREADS ? "not used, as broker.io_engine is threads"
                                                    : "it works");
    else
        checks_add_finding(checks, is_fatal ? FINDING_FAILED : FINDING_WARNING, "io_uring",
                           "%s. %s", explain_refusal(code),
                           is_fatal
                               ? "Or set broker.io_engine to threads"
                               : "Until then the broker uses threads, which is just as durable");
}

static void examine_direct_io(struct checks *checks, const char *folder, struct direct_io direct)
{
    uint64_t alignment = direct.alignment;
    if (alignment > BLOCK_BYTES)
        checks_add_finding(checks, FINDING_WARNING, "O_DIRECT",
                           "%s needs an alignment of %" PRIu64
                           ", so the log would go through the page cache; "
                           "choose a broker.log_dir with blocks of at most %" PRIu64 " bytes",
                           folder, alignment, BLOCK_BYTES);
    else if (!direct.works)
        checks_add_finding(checks, FINDING_WARNING, "O_DIRECT",
                           "%s refuses it, so the log would go through the page cache; choose a "
                           "broker.log_dir on XFS or ext4",
                           folder);
    else if (alignment == 0)
        checks_add_finding(checks, FINDING_OK, "O_DIRECT", "%s takes blocks of %" PRIu64, folder,
                           BLOCK_BYTES);
    else
        checks_add_finding(checks, FINDING_OK, "O_DIRECT",
                           "%s needs an alignment of %" PRIu64 ", and the log's is %" PRIu64,
                           folder, alignment, BLOCK_BYTES);
}

static void examine_space(struct checks *checks, const char *folder)
{
    const struct broker_conf *conf = &checks->conf->broker;
    struct statfs system = { 0 };
    statfs(folder, &system);
    const struct disk_space space = files_space(folder);
    uint64_t free_bytes = space.free_bytes;
    const struct quantity room = format_size(free_bytes);
    if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC)
        checks_add_finding(
            checks, FINDING_WARNING, "durability",
            "%s is in memory, and is lost with the power; choose a broker.log_dir on a disk",
            folder);
    if (free_bytes == SPACE_UNKNOWN)
        checks_add_finding(checks, FINDING_WARNING, "free space",
                           "the file system of %s does not tell; see for yourself that it has room",
                           folder);
    else if (free_bytes < conf->segment_size)
        checks_add_finding(
            checks, FINDING_FAILED, "free space",
            "%s has %s, which is less than a segment of %s; free some, choose another "
            "broker.log_dir, or lower broker.segment_size",
            folder, room.text, format_size(conf->segment_size).text);
    else if (conf->retention.bytes != UNLIMITED && conf->retention.bytes > free_bytes)
        checks_add_finding(
            checks, conf->retention.bytes > space.total_bytes ? FINDING_FAILED : FINDING_WARNING,
            "free space",
            "%s has %s, and a new stream may grow to %s; lower broker.retention.bytes, or choose "
            "another broker.log_dir",
            folder, room.text, format_size(conf->retention.bytes).text);
    else
        checks_add_finding(checks, FINDING_OK, "free space", "%s in %s%s", room.text, folder,
                           conf->retention.bytes == UNLIMITED && conf->retention.age_ns == FOREVER
                               ? ", and no broker.retention ever frees any"
                               : "");
}

static void examine_folder(struct checks *checks, const char *log_dir)
{
    char folder[PATH_MAX];
    struct direct_io direct;
    struct error err;
    if (files_probe(log_dir, false, &direct, &err) < 0) {
        checks_add_finding(checks, FINDING_FAILED, "log folder", "%s", err.text);
        return;
    }
    char existing[PATH_MAX];
    if (realpath(path_nearest_existing(text_format(folder, sizeof(folder), "%s", log_dir)),
                 existing) == NULL)
        text_format(existing, sizeof(existing), "%s", log_dir);
    examine_direct_io(checks, existing, direct);
    examine_space(checks, existing);
}

/* A folder that is used alone need not exist yet. */
void examine_disk(struct checks *checks)
{
    const struct broker_conf *conf = &checks->conf->broker;
    const char *list = conf->log_dir;
    unsigned count = path_list_count(list);
    char(*paths)[PATH_MAX] = allocate(count, sizeof(*paths));
    struct roster rosters[LOG_DIRS_MAX];
    struct error err;
    examine_io_uring(checks);
    for (unsigned i = 0; i < count; i++) {
        path_list_next(&list, paths[i]);
        if (roster_read(&rosters[i], paths[i], &err) < 0 && count > 1)
            checks_add_finding(checks, FINDING_FAILED, "log folder", "%s", err.text);
        else
            examine_folder(checks, paths[i]);
    }
    if (rosters_check(rosters, count, conf->lost_log_dirs, &err) < 0 ||
        rosters_find_missing(rosters, count, conf->lost_log_dirs, &err) < 0)
        checks_add_finding(checks, FINDING_FAILED, "log folder", "%s", err.text);
    for (unsigned i = 0; i < count; i++)
        roster_destroy(&rosters[i]);
    free(paths);
}
