/* The link between a coordinator and its agent. */
#include "weir/agent/agent.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weir/agent/host.h"

static bool send_json(FILE *stream, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    bool sent = text != NULL && dprintf(fileno(stream), "%s", text) >= 0;
    free(text);
    json_decref(value);
    return sent;
}

static json_t *receive_json(FILE *stream)
{
    return json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);
}

/* Ctrl-C reaches the whole process group. The agent outlives it, since it has cleaning up to do. */
static void serve(FILE *requests)
{
    struct agent_host host;
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGTSTP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_DFL);
    agent_host_init(&host);
    for (json_t *request = NULL; (request = receive_json(requests)) != NULL; json_decref(request))
        if (!send_json(requests, agent_host_answer(&host, request)))
            shutdown(fileno(requests), SHUT_RDWR);
    agent_host_clean_up(&host);
}

int agent_start_local(struct agent *agent, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, -errno, "cannot start an agent");
    fflush(NULL);
    agent->pid = fork();
    int code = -errno;
    bool is_agent = agent->pid == 0;
    close(ends[!is_agent]);
    agent->replies = fdopen(ends[is_agent], "r");
    ASSERT(agent->replies != NULL);
    if (is_agent) {
        serve(agent->replies);
        _exit(EXIT_SUCCESS);
    }
    if (agent->pid > 0)
        return 0;
    fclose(agent->replies);
    return error_system(err, code, "cannot start an agent");
}

json_t *agent_ask(struct agent *agent, json_t *request, struct error *err)
{
    json_t *reply = send_json(agent->replies, request) ? receive_json(agent->replies) : NULL;
    const char *refusal = json_string_value(json_object_get(reply, "error"));
    if (reply != NULL && refusal == NULL)
        return reply;
    if (reply == NULL)
        error_format(err, -EPIPE, "lost the agent");
    else
        error_format(err, -EINVAL, "%s", refusal);
    json_decref(reply);
    return NULL;
}

void agent_dismiss(struct agent *agent)
{
    fclose(agent->replies);
    while (waitpid(agent->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
}
