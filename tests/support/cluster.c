#include "support/cluster.h"

#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

static int next_ahead_s;
static char next_host[64];

static bool put(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool is_written = fd >= 0 && write(fd, text, strlen(text)) >= 0;
    if (fd >= 0)
        close(fd);
    return is_written;
}

static bool become_root(void)
{
    char user[32];
    char group[32];
    text_format(user, sizeof(user), "0 %u 1", geteuid());
    text_format(group, sizeof(group), "0 %u 1", getegid());
    return geteuid() == 0 || (unshare(CLONE_NEWUSER) == 0 && put("/proc/self/setgroups", "deny") &&
                              put("/proc/self/uid_map", user) && put("/proc/self/gid_map", group));
}

int cluster_create(void)
{
    if (become_root() && unshare(CLONE_NEWNET) == 0 &&
        shell("ip link set lo up && ip link add hub type bridge && "
              "ip link set hub address 02:00:00:00:00:01 up && ip address add 10.7.0.254/24 dev "
              "hub") == 0)
        return 0;
    print_error("This host allows no network namespaces.\n");
    return getenv("CI") != NULL ? EXIT_FAILURE : SKIPPED;
}

int cluster_enter(void **state)
{
    int status = scratch_enter(state);
    file_write_text("key", "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n");
    return status | chmod("key", 0600);
}

/* The new time namespace is that of the children, which is where an agent does all its work. */
static void leave_this_host(void)
{
    char offset[64];
    text_format(offset, sizeof(offset), "monotonic %d 0", next_ahead_s);
    if (unshare(CLONE_NEWNET) < 0 ||
        (next_ahead_s != 0 &&
         (unshare(CLONE_NEWTIME) < 0 || !put("/proc/self/timens_offsets", offset))))
        _exit(126);
}

static void join_host(void)
{
    if (setns(open(next_host, O_RDONLY | O_CLOEXEC), CLONE_NEWNET) < 0)
        _exit(126);
}

void next_joins_host(const struct process *agent)
{
    text_format(next_host, sizeof(next_host), "/proc/%d/ns/net", agent->pid);
    before_next_exec = join_host;
}

void on_host(const struct process *agent, const char *command)
{
    assert_int_equal(shell("nsenter -t %d -n sh -ec '%s'", agent->pid, command), 0);
}

struct process *start_agent(unsigned number, int ahead_s)
{
    char command[256];
    next_ahead_s = ahead_s;
    before_next_exec = leave_this_host;
    struct process *agent = spawn("weir agent --listen 0.0.0.0 --allow . pipeline.key_file=key");
    await_message(agent, "listening on");
    /* An earlier test's host may not be gone yet. */
    shell("ip link delete to%u 2>/dev/null", number);
    assert_int_equal(
        shell("ip link add to%u type veth peer name eth0 address 02:00:00:00:01:%02x netns %d && "
              "ip link set to%u master hub up",
              number, number, agent->pid, number),
        0);
    on_host(agent, text_format(command, sizeof(command),
                               "ip link set lo up; ip address add 10.7.0.%u/24 dev eth0; "
                               "ip link set eth0 up",
                               number));
    return agent;
}

static size_t count_processes(void)
{
    glob_t found = { 0 };
    size_t count = 0;
    glob("/proc/[0-9]*/cwd", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        count += path_is_same_file(found.gl_pathv[i], ".");
    globfree(&found);
    return count - 1;
}

void await_process_count(size_t count)
{
    for (uint64_t deadline_ns = clock_now_ns() + 60 * SECOND; count_processes() != count;
         usleep(1000))
        if (clock_now_ns() > deadline_ns)
            fail_with("%zu processes are left, not %zu", count_processes(), count);
}

json_t *load_json(const char *path)
{
    json_t *value = json_load_file(path, 0, NULL);
    assert_non_null(value);
    return value;
}
