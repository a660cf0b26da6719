/* An operator's request runs as a node of its own, which gives up as soon as `weir` would. */
#include "client/dialer.h"
#include "daemon/allocate.h"
#include "sim/cluster.h"

struct sim_operator {
    struct sim_node *node;
    struct destination broker;
    struct dialer dialer;
    struct task pump;
    struct hello hello;
    struct link *link;
    struct sim_answer answer;
};

static void finish(struct sim_operator *self)
{
    struct role_host *host = &self->node->cores->host;
    sim_note(self->node->sim, "the operator's request %u about %s: %s", self->hello.request,
             self->hello.stream, self->answer.error.code != 0 ? self->answer.error.text : "done");
    host->on_done(host, self->answer.error.code != 0);
}

static void on_welcome(struct link *link, const struct welcome *welcome)
{
    const struct abort_reason reason = abort_reason_make(ABORTED_BY_OPERATOR, "it is not wanted");
    if (link->hello.request == REQUEST_ABORT)
        link_send(link, FRAME_ABORT, &reason, sizeof(reason));
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct sim_answer *answer = &((struct sim_operator *)link->owner)->answer;
    if (frame->type == FRAME_STATUS && !frame_read(frame, &answer->status, sizeof(answer->status)))
        return frame_unexpected(frame, err);
    answer->gap_count += frame->type == FRAME_GAP;
    answer->receiver_count += frame->type == FRAME_RECEIVER;
    answer->is_aborted |= frame->type == FRAME_ABORT;
    return 0;
}

/* A change that a broker may have heard is not asked for again. */
static bool may_ask_again(const struct link *link)
{
    bool changes_nothing = link->hello.request == REQUEST_STAT;
    if (link->ending == ENDING_NEVER_CONNECTED)
        return changes_nothing || !link->has_asked;
    if (link->ending == ENDING_BY_PEER)
        return link->why.code == -ERROR_REJOIN ||
               (link->why.code == -ERROR_AWAY && link->opened_ns == 0);
    return link->ending == ENDING_LOST && link->why.code != 0 && changes_nothing;
}
static void on_closed(struct link *link, const struct error *why)
{
    struct sim_operator *self = link->owner;
    struct error *err = &self->answer.error;
    self->link = NULL;
    err->code = 0;
    if (why->code != 0)
        link_explain(link, why, "the broker", err);
    if (!may_ask_again(link) || self->node->is_stopped ||
        dialer_on_lost(&self->dialer, link, err, false) < 0)
        finish(self);
}

static void pump(struct task *task)
{
    struct sim_operator *self = OWNER_OF(task, struct sim_operator, pump);
    self->dialer.is_asking_once = self->hello.request != REQUEST_STAT;
    if (self->link == NULL &&
        dialer_dial(&self->dialer, &self->hello, &self->link, &self->answer.error) < 0)
        finish(self);
}

void sim_operator_start(struct sim_node *node, const struct destination *broker)
{
    static const struct link_events events = { .on_welcome = on_welcome,
                                               .on_frame = on_frame,
                                               .on_closed = on_closed };
    struct sim_operator *self = node->cores->instance = allocate(1, sizeof(*self));
    struct core *core = &node->cores->core;
    self->node = node;
    self->broker = *broker;
    self->hello = (struct hello){ .role = PEER_OPERATOR, .channels = 1 };
    task_init(&self->pump, pump);
    dialer_init(&self->dialer, &(struct dialer_setup){
                                   .link = { core, &node->conf.pipeline, &events, .owner = self },
                                   .destination = &self->broker,
                                   .wake = &self->pump,
                                   .is_quiet = true });
    task_defer(core, &self->pump);
}

void sim_operator_stop(struct sim_node *node)
{
    static const struct error stopped = { -ERROR_STOPPED, "the request was given up" };
    struct sim_operator *self = node->cores->instance;
    self->answer.error = stopped;
    if (self->link != NULL)
        link_close(self->link, &stopped);
    else
        finish(self);
}

void sim_operator_destroy(struct sim_node *node)
{
    struct sim_operator *self = node->cores->instance;
    dialer_destroy(&self->dialer);
    task_cancel(&self->pump);
    free(self);
}

struct sim_node *sim_start_request(struct sim_server *server, enum request request,
                                   const struct sim_stream *stream, const char *name)
{
    struct sim_node *node = sim_start_at(server, SIM_OPERATOR, "");
    struct hello *hello = &((struct sim_operator *)node->cores->instance)->hello;
    hello->request = (uint8_t)request;
    memcpy(hello->stream, stream->name, sizeof(hello->stream));
    text_format(hello->name, sizeof(hello->name), "%s", name);
    return node;
}

struct sim_answer sim_answer_to(struct sim_node *operator_node)
{
    sim_run_until_done(operator_node->sim, operator_node);
    return ((struct sim_operator *)operator_node->cores->instance)->answer;
}

struct sim_answer sim_ask(struct sim_server *server, enum request request,
                          const struct sim_stream *stream, const char *name)
{
    return sim_answer_to(sim_start_request(server, request, stream, name));
}

struct sim_answer sim_promote(struct sim_server *server, const struct sim_stream *stream)
{
    return sim_ask(server, REQUEST_PROMOTE, stream, server->broker->conf.broker.name);
}
