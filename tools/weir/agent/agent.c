#include "weir/agent/agent.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/process.h"
#include "weir/agent/host.h"

/* Between requests, the other ranks of a communicator may still need this one. */
static json_t *next_request(struct control *control, struct comm *comm)
{
    json_t *request = control_receive(control);
    if (request == NULL && comm != NULL && !control->wants_to_write)
        comm_idle(comm);
    return request != NULL ? request : control_await(control);
}

/* Ctrl-C reaches the whole process group. The agent outlives it, since it has cleaning up to do. */
static void serve(int fd, const struct agent_policy *policy)
{
    struct agent_host host = { .policy = policy, .control_fd = fd };
    struct control control;
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGTSTP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_DFL);
    if (policy->leaves_group)
        setsid();
    process_raise_file_limit();
    control_init(&control, fd, NULL);
    for (json_t *request = NULL; (request = next_request(&control, host.comm)) != NULL;
         json_decref(request))
        if (!control_is_broken(&control))
            control_send(&control, agent_host_answer(&host, request));
    agent_host_clean_up(&host);
}

int agent_start(struct agent *agent, const struct agent_policy *policy, int foreign_fd,
                struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, -errno, "cannot start an agent");
    fflush(NULL);
    pid_t pid = fork();
    int code = -errno;
    close(ends[pid != 0]);
    if (pid == 0) {
        if (foreign_fd >= 0)
            close(foreign_fd);
        serve(ends[1], policy);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0) {
        close(ends[0]);
        return error_system(err, code, "cannot start an agent");
    }
    agent->pid = pid;
    control_init(&agent->control, ends[0], NULL);
    return 0;
}

void agent_shut_down(struct agent *agent)
{
    control_close(&agent->control);
    while (agent->pid > 0 && waitpid(agent->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    agent->pid = 0;
}
