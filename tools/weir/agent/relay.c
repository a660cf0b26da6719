#include "weir/agent/relay.h"

#include <string.h>

#include "weir/control/interrupt.h"

/* Between runs nothing is left to stop, and a coordinator may be busy with its files. */
#define IDLE_TIMEOUT_NS (60 * SECOND)

static bool is_op(const json_t *request, const char *op)
{
    return strcmp(json_find_text(request, "op"), op) == 0;
}

/* In a run, the answers to polls are the heartbeats, so an agent that hangs is noticed too. */
static void pass_on(struct control *remote, struct agent *agent, json_t *request)
{
    if (is_op(request, "hello") || is_op(request, "reset"))
        remote->timeout_ns = IDLE_TIMEOUT_NS;
    else if (is_op(request, "begin"))
        remote->timeout_ns = CONTROL_TIMEOUT_NS;
    remote->is_mute = is_op(request, "poll");
    control_send(&agent->control, request);
}

static int relay(struct control *remote, struct agent *agent, struct error *err)
{
    struct control *const both[] = { remote, &agent->control };
    for (json_t *message = NULL;; control_wait(both, COUNT_OF(both), NULL, 0, FOREVER)) {
        while ((message = control_receive(remote)) != NULL && !is_op(message, "leave"))
            pass_on(remote, agent, message);
        if (message != NULL) {
            json_decref(message);
            return 0;
        }
        while ((message = control_receive(&agent->control)) != NULL) {
            remote->is_mute = false;
            control_send(remote, message);
        }
        if (interrupt_count() > 0)
            return error_set(err, -EINTR, "interrupted");
        if (control_is_broken(remote))
            return error_set(err, remote->error.code, "lost the coordinator: %s",
                             remote->error.text);
        if (control_is_broken(&agent->control))
            return error_set(err, -EPIPE, "the process that runs the daemons has died");
    }
}

int relay_serve(struct control *remote, json_t *hello, const struct agent_policy *policy,
                struct error *err)
{
    struct agent agent;
    int status =
        is_op(hello, "hello") && json_find_count(hello, "protocol") == CONTROL_PROTOCOL
            ? agent_start(&agent, policy, remote->fd, err)
            : error_set(err, -EPROTO,
                        "the agent speaks control protocol %d, and the coordinator %" PRIu64
                        "; install one release of Weir everywhere",
                        CONTROL_PROTOCOL, json_find_count(hello, "protocol"));
    if (status < 0) {
        json_decref(hello);
        control_send(remote, json_pack("{ss}", "error", err->text));
        control_close(remote);
        return status;
    }
    pass_on(remote, &agent, hello);
    status = relay(remote, &agent, err);
    control_close(remote);
    agent_shut_down(&agent);
    return status;
}
