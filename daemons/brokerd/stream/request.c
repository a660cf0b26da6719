#include "brokerd/stream/request.h"

#include <stdlib.h>

#include "brokerd/store/kinds.h"
#include "brokerd/stream/rights.h"
#include "daemon/allocate.h"

#define REQUESTS_MAX 256

void request_answer_frames(struct operator_request *request, const void *frames, size_t bytes)
{
    size_t total = request->answer_bytes + bytes;
    if (total > request->answer_capacity) {
        request->answer_capacity = 2 * total;
        request->answer = reallocate(request->answer, request->answer_capacity, 1);
    }
    memcpy(request->answer + request->answer_bytes, frames, bytes);
    request->answer_bytes = total;
}

void request_answer(struct operator_request *request, enum frame_type type, const void *body,
                    size_t bytes)
{
    const struct frame_header header = { type, (uint32_t)bytes };
    request_answer_frames(request, &header, sizeof(header));
    request_answer_frames(request, body, bytes);
}

static void on_job_done(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    request->is_job_running = false;
    request_wake(request);
}

void request_start_job(struct operator_request *request, void (*work)(struct job *job))
{
    request->is_job_running = true;
    request->job = (struct job){ .work = work, .done = on_job_done };
    core_offload(request->requests->broker->core, &request->job);
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    struct operator_request *request = OWNER_OF(flow, struct operator_request, flow);
    if (request->is_job_running || request->answer_bytes == 0 ||
        (request->link->state != LINK_PARTING && !request->stays_open))
        return;
    while (request->sent_bytes < request->answer_bytes) {
        struct frame_header header;
        const uint8_t *frame = request->answer + request->sent_bytes;
        memcpy(&header, frame, sizeof(header));
        if (!frame_put(writer, header.type, frame + sizeof(header), header.bytes))
            return;
        request->sent_bytes += sizeof(header) + header.bytes;
    }
    request->sent_bytes = request->answer_bytes = 0;
    request_wake(request);
}

static void destroy(struct operator_request *request)
{
    if (request->destroy_state != NULL)
        request->destroy_state(request);
    request->requests->count--;
    list_remove(&request->node);
    timer_cancel(request->requests->broker->core, &request->timer);
    free(request->answer);
    free(request);
}

void requests_pump(struct requests *requests)
{
    LIST_EACH(request, &requests->list, struct operator_request, node) {
        struct error err;
        int status = link_is_open(request->link) ? requests->step(request, &err) : REQUEST_WAITS;
        if (status < 0)
            rights_record(request->link, &err);
        if (status != REQUEST_WAITS)
            link_part(request->link, status < 0 ? &err : NULL);
        if (requests->broker->is_stopping)
            broker_dismiss(request->link);
        if (request->link == NULL && !request->is_job_running &&
            (request->relays == NULL || request->let_go(request)))
            destroy(request);
    }
}

static void on_timer(struct timer *timer)
{
    request_wake(OWNER_OF(timer, struct operator_request, timer));
}

void request_wake_at(struct operator_request *request, uint64_t time_ns)
{
    struct timer *timer = &request->timer;
    if (time_ns != FOREVER && (!list_is_linked(&timer->node) || time_ns < timer->due_ns))
        timer_set(request->requests->broker->core, timer, time_ns);
}

static void on_flow_closed(struct flow *flow)
{
}

static int on_frame(struct link *link, const struct frame *frame, struct error *err)
{
    struct operator_request *request = link->owner;
    struct abort_reason reason;
    struct limits_change change;
    struct pattern_frame pattern;
    if (frame_read_abort(frame, &reason) && reason.by == ABORTED_BY_OPERATOR)
        request->abort = reason;
    else if (frame_read_pattern(frame, &pattern) && request->pattern[0] == '\0')
        memcpy(request->pattern, pattern.pattern, sizeof(request->pattern));
    else if (frame->type == FRAME_LIMITS && frame_read(frame, &change, sizeof(change)) &&
             change.fields != 0 && change.fields <= LIMITS_ALL)
        request->limits = change;
    else
        return frame_unexpected(frame, err);
    request_wake(request);
    return 0;
}

static void on_closed(struct link *link, const struct error *why)
{
    struct operator_request *request = link->owner;
    request->link = NULL;
    request_wake(request);
}

void requests_init(struct requests *requests, struct broker_context *broker, struct task *wake,
                   request_step_fn *step, void *subject)
{
    *requests = (struct requests){ broker, wake, step, .subject = subject };
    list_init(&requests->list);
}

int requests_add(struct requests *requests, struct link *link, struct error *err)
{
    static const struct link_events events = { .on_frame = on_frame, .on_closed = on_closed };
    if (requests->count == REQUESTS_MAX)
        return error_set(err, -ERROR_AWAY, "too many requests are waiting");
    struct operator_request *request = allocate(1, sizeof(*request));
    request->requests = requests;
    request->link = link;
    request->is_relayed = hello_is_relayed(&link->hello);
    request->began_ns = core_now(requests->broker->core);
    timer_init(&request->timer, on_timer);
    request->flow = (struct flow){ .fill = fill, .on_closed = on_flow_closed };
    list_append(&requests->list, &request->node);
    requests->count++;
    rights_record(link, NULL);
    link_adopt(link, &events, request);
    link_welcome(link, (struct welcome){
                           .persists = store_kind_for(requests->broker->conf)->takes_payload });
    link->flow = &request->flow;
    request_wake(request);
    return 0;
}
