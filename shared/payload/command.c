#include "payload/command.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "reactor/workers.h"

static int cannot_run(const char *name, int code, struct error *err)
{
    return error_set(err, code, "cannot run %s: %s; check its name and the PATH", name,
                     strerror(-code));
}

int command_check(char *const words[], struct error *err)
{
    char path[PATH_MAX];
    const char *folders = getenv("PATH");
    if (strchr(words[0], '/') != NULL)
        return access(words[0], X_OK) == 0 ? 0 : cannot_run(words[0], -errno, err);
    for (const char *at = folders != NULL ? folders : "/bin:/usr/bin";; at++) {
        int length = (int)strcspn(at, ":");
        text_format(path, sizeof(path), "%.*s%s%s", length, at, length > 0 ? "/" : "", words[0]);
        if (access(path, X_OK) == 0)
            return 0;
        at += length;
        if (*at == '\0')
            return cannot_run(words[0], -ENOENT, err);
    }
}

/* The command gets the signals that a shell would give it, whatever the daemon ignores. */
static int spawn(pid_t *pid, char *const words[], int fd, int their_fd)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&actions);
    int status = -posix_spawn_file_actions_adddup2(&actions, fd, their_fd);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    if (status == 0)
        status = -posix_spawnp(pid, words[0], &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

int command_start(struct command *command, char *const words[], int their_fd, struct error *err)
{
    int ends[2];
    unsigned theirs = their_fd == STDOUT_FILENO;
    text_format(command->name, sizeof(command->name), "the command %s", words[0]);
    command->pid = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, -errno, "cannot make a pipe for %s", command->name);
    int status = spawn(&command->pid, words, ends[theirs], their_fd);
    close(ends[theirs]);
    if (status == 0) {
        fcntl(ends[1 - theirs], F_SETFL, O_NONBLOCK);
        return ends[1 - theirs];
    }
    command->pid = 0;
    close(ends[1 - theirs]);
    return cannot_run(words[0], status, err);
}

int command_wait(const struct command *command, struct error *err)
{
    siginfo_t ending = { 0 };
    for (uint64_t pause_ns = 0; ending.si_pid == 0;) {
        int status = waitid(P_PID, (id_t)command->pid, &ending, WEXITED | WNOWAIT | WNOHANG) < 0
                         ? -EIO
                     : ending.si_pid == 0 ? workers_pause(&pause_ns)
                                          : 0;
        if (status < 0)
            return error_system(err, status, "cannot wait for %s", command->name);
    }
    if (ending.si_code != CLD_EXITED)
        return error_set(err, -ECHILD, "%s was killed by signal %d (%s)", command->name,
                         ending.si_status, strsignal(ending.si_status));
    if (ending.si_status != 0)
        return error_set(err, -ECHILD, "%s exited with status %d", command->name, ending.si_status);
    return 0;
}

void command_stop(const struct command *command)
{
    if (command->pid != 0)
        kill(command->pid, SIGTERM);
}

void command_destroy(struct command *command)
{
    if (command->pid != 0)
        waitpid(command->pid, NULL, WNOHANG);
    command->pid = 0;
}
