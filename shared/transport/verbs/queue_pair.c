/* A channel's queue pair and completion queue: sends, receives, reads and their credits. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "transport/verbs/internal.h"

#define INLINE_BYTES_WANTED 256
#define POLL_BATCH 32
/* A request is signalled if it ends a chain, or this many requests or bytes since the last. */
#define SIGNAL_EVERY 16
#define SIGNAL_EVERY_BYTES (64 * KIB)

/* A failed completion keeps only its wr_id: a receive's slot, or this plus a request's number. */
#define FIRST_WORK_ID SLOTS

static uint8_t *slot_at(const struct verbs_channel *verbs, uint64_t index)
{
    return verbs->slots.base + index * SLOT_BYTES;
}

static struct work *work_at(struct verbs_channel *verbs, uint64_t number)
{
    return &verbs->works[number % SEND_QUEUE_DEPTH];
}

static void check_post(struct verbs_channel *verbs, int status)
{
    struct error err;
    if (status == 0)
        return;
    error_format_system(&err, -status, "cannot post a work request");
    channel_fail(&verbs->channel, &err);
}

static void post_receives(struct verbs_channel *verbs)
{
    struct ibv_sge parts[SLOTS];
    struct ibv_recv_wr requests[SLOTS];
    struct ibv_recv_wr *refused = NULL;
    uint32_t count = verbs->used_count;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t slot = verbs->used_slots[i];
        parts[i] =
            (struct ibv_sge){ (uintptr_t)slot_at(verbs, slot), SLOT_BYTES, verbs->slots_mr->lkey };
        requests[i] =
            (struct ibv_recv_wr){ slot, i + 1 < count ? &requests[i + 1] : NULL, &parts[i], 1 };
    }
    verbs->used_count = 0;
    verbs->receiving += count;
    if (count > 0)
        check_post(verbs, ibv_post_recv(verbs->id->qp, requests, &refused));
}

/* On iWARP a SEND's completion waits for an earlier READ only if that READ is signalled. */
static bool is_read_before_send(const struct ibv_send_wr *request)
{
    return request->opcode == IBV_WR_RDMA_READ && request->next->opcode == IBV_WR_SEND;
}

/* All that a turn has queued goes in one chain, after the receives that it gives credit for. */
static void post(struct task *task)
{
    struct verbs_channel *verbs = OWNER_OF(task, struct verbs_channel, post);
    struct ibv_send_wr *first = &work_at(verbs, verbs->posted)->request;
    struct ibv_send_wr *refused = NULL;
    if (!channel_is_live(&verbs->channel))
        return;
    post_receives(verbs);
    if (verbs->posted == verbs->queued)
        return;
    for (uint64_t count = 0, bytes = 0; verbs->posted < verbs->queued;) {
        struct work *work = work_at(verbs, verbs->posted++);
        bool is_last = verbs->posted == verbs->queued;
        work->request.next = is_last ? NULL : &work_at(verbs, verbs->posted)->request;
        bytes += work->part.length;
        if (is_last || is_read_before_send(&work->request) || ++count == SIGNAL_EVERY ||
            bytes >= SIGNAL_EVERY_BYTES) {
            work->request.send_flags |= IBV_SEND_SIGNALED;
            count = bytes = 0;
        }
    }
    check_post(verbs, ibv_post_send(verbs->id->qp, first, &refused));
}

static struct work *add_work(struct verbs_channel *verbs, enum ibv_wr_opcode opcode,
                             struct ibv_sge part, struct pull *pull)
{
    ASSERT(verbs->queued - verbs->completed < SEND_QUEUE_DEPTH);
    struct work *work = work_at(verbs, verbs->queued);
    *work = (struct work){
        .request = { .wr_id = FIRST_WORK_ID + verbs->queued++,
                     .sg_list = &work->part,
                     .num_sge = 1,
                     .opcode = opcode },
        .part = part,
        .pull = pull,
    };
    task_defer(verbs->channel.core, &verbs->post);
    return work;
}

static void queue_send(struct verbs_channel *verbs, size_t message_bytes)
{
    uint8_t *slot = slot_at(verbs, SLOTS + verbs->next_send_slot);
    const uint64_t prefix = verbs->credits_owed;
    memcpy(slot, &prefix, PREFIX_BYTES);
    verbs->credits_owed = 0;
    verbs->next_send_slot = (verbs->next_send_slot + 1) % SLOTS;
    verbs->sending++;

    const struct ibv_sge part = { (uintptr_t)slot, (uint32_t)(PREFIX_BYTES + message_bytes),
                                  verbs->slots_mr->lkey };
    add_work(verbs, IBV_WR_SEND, part, NULL)->request.send_flags =
        part.length <= verbs->inline_bytes ? IBV_SEND_INLINE : 0;
}

void queue_pair_send_prefix(struct verbs_channel *verbs)
{
    queue_send(verbs, 0);
}

static bool has_room(const struct verbs_channel *verbs)
{
    return verbs->state == VERBS_OPEN && channel_is_live(&verbs->channel) && verbs->credits > 0 &&
           verbs->sending < SLOTS;
}

uint8_t *verbs_claim(struct channel *channel)
{
    struct verbs_channel *verbs = verbs_of(channel);
    verbs->wants_room = !has_room(verbs);
    return verbs->wants_room ? NULL : slot_at(verbs, SLOTS + verbs->next_send_slot) + PREFIX_BYTES;
}

void verbs_send(struct channel *channel, size_t bytes)
{
    struct verbs_channel *verbs = verbs_of(channel);
    ASSERT(has_room(verbs) && bytes > 0 && bytes <= CHANNEL_MESSAGE_BYTES);
    verbs->credits--;
    queue_send(verbs, bytes);
}

void verbs_pull(struct channel *channel, struct pull *pull)
{
    struct verbs_channel *verbs = verbs_of(channel);
    ASSERT(pull->bytes <= channel->pull_bytes_max);
    if (!channel_is_live(channel))
        return;
    const struct ibv_sge part = { (uintptr_t)pull->data, pull->bytes,
                                  exposure_local_key(pull->destination) };
    struct ibv_send_wr *request = &add_work(verbs, IBV_WR_RDMA_READ, part, pull)->request;
    request->wr.rdma.remote_addr = pull->source.address + pull->offset;
    request->wr.rdma.rkey = (uint32_t)pull->source.key;
}

static void on_receive(struct verbs_channel *verbs, const struct ibv_wc *completion)
{
    struct channel *channel = &verbs->channel;
    const uint8_t *slot = slot_at(verbs, completion->wr_id);
    uint64_t returned = 0;
    memcpy(&returned, slot, PREFIX_BYTES);
    if (completion->byte_len < PREFIX_BYTES ||
        completion->byte_len > PREFIX_BYTES + CHANNEL_MESSAGE_BYTES ||
        returned > CREDITS - verbs->credits) {
        channel_fail_with(channel, -ERROR_PROTOCOL, "the peer does not speak Weir's protocol");
        return;
    }
    verbs->credits += (uint32_t)returned;
    if (verbs->state != VERBS_OPEN)
        verbs_open(verbs);
    bool has_message = completion->byte_len > PREFIX_BYTES;
    if (has_message && channel_is_live(channel))
        channel->events->on_message(channel, slot + PREFIX_BYTES,
                                    completion->byte_len - PREFIX_BYTES);
    verbs->used_slots[verbs->used_count++] = (uint32_t)completion->wr_id;
    verbs->credits_owed += has_message;
    task_defer(channel->core, &verbs->post);
}

static void on_failure(struct verbs_channel *verbs, const struct ibv_wc *completion)
{
    struct error err;
    if (completion->status == IBV_WC_WR_FLUSH_ERR)
        error_format(&err, -ECONNRESET, "the connection was closed");
    else
        error_format(
            &err, -EIO, "%s failed on %s: %s (vendor code %#x)",
            completion->wr_id < FIRST_WORK_ID                                 ? "a receive"
            : work_at(verbs, completion->wr_id - FIRST_WORK_ID)->pull != NULL ? "an RDMA READ"
                                                                              : "a send",
            verbs->channel.device, ibv_wc_status_str(completion->status), completion->vendor_err);
    channel_fail(&verbs->channel, &err);
}

/* A completion stands for the unsignalled requests before it too. A SEND has no READ among them. */
static void complete_works(struct verbs_channel *verbs, uint64_t until, uint64_t now_ns)
{
    struct channel *channel = &verbs->channel;
    while (verbs->completed < until) {
        struct pull *pull = work_at(verbs, verbs->completed++)->pull;
        verbs->sending -= pull == NULL;
        /* A NIC acknowledges a SEND for a process that has stopped, so that proves no life. */
        if (pull != NULL && channel_is_live(channel)) {
            channel->heard_ns = now_ns;
            channel->events->on_pulled(channel, pull);
        }
    }
}

static void complete(struct verbs_channel *verbs, const struct ibv_wc *completion, uint64_t now_ns)
{
    if (completion->status != IBV_WC_SUCCESS)
        on_failure(verbs, completion);
    if (completion->wr_id >= FIRST_WORK_ID) {
        complete_works(verbs, completion->wr_id - FIRST_WORK_ID + 1, now_ns);
        return;
    }
    verbs->receiving--;
    if (channel_is_live(&verbs->channel)) {
        verbs->channel.heard_ns = now_ns;
        on_receive(verbs, completion);
    }
}

/* Every chain ends in a signalled request, so nothing that was posted goes unseen. */
bool queue_pair_is_drained(const struct verbs_channel *verbs)
{
    return verbs->receiving == 0 && verbs->completed == verbs->posted;
}

static bool poll_once(struct poller *poller)
{
    struct verbs_channel *verbs = OWNER_OF(poller, struct verbs_channel, poller);
    struct channel *channel = &verbs->channel;
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(verbs->cq, POLL_BATCH, completions);
    if (count < 0)
        channel_fail_with(channel, -EIO, "the completion queue failed");
    if (count <= 0)
        return false;

    uint64_t now_ns = core_now(channel->core);
    for (int i = 0; i < count; i++)
        complete(verbs, &completions[i], now_ns);
    if (channel_is_live(channel) && verbs->credits_owed >= CREDITS / 2 && verbs->sending < SLOTS)
        queue_pair_send_prefix(verbs);
    if (verbs->wants_room && has_room(verbs)) {
        verbs->wants_room = false;
        channel->events->on_room(channel);
    }
    if (verbs->state == VERBS_DRAINING && queue_pair_is_drained(verbs))
        task_defer(channel->core, &verbs->destroy);
    return true;
}

static void arm(struct poller *poller)
{
    struct verbs_channel *verbs = OWNER_OF(poller, struct verbs_channel, poller);
    if (ibv_req_notify_cq(verbs->cq, 0) != 0)
        channel_fail_with(&verbs->channel, -EIO, "cannot arm the completion queue");
}

void queue_pair_init(struct verbs_channel *verbs)
{
    verbs->poller = (struct poller){ .poll = poll_once, .arm = arm };
    list_init(&verbs->poller.node);
    task_init(&verbs->post, post);
}

void queue_pair_poll_all(struct verbs_channel *verbs)
{
    while (verbs->cq != NULL && channel_is_live(&verbs->channel) && poll_once(&verbs->poller))
        continue;
}

static void on_notified(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct verbs_channel *verbs = OWNER_OF(watcher, struct verbs_channel, completion_watcher);
    struct ibv_cq *cq = NULL;
    void *context = NULL;
    if (ibv_get_cq_event(verbs->completions, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    poll_once(&verbs->poller);
    loop_poll(verbs->channel.core, &verbs->poller);
}

static int create_cq(struct verbs_channel *verbs, struct error *err)
{
    struct ibv_context *context = verbs->id->verbs;
    verbs->completions = ibv_create_comp_channel(context);
    if (verbs->completions == NULL || fcntl(verbs->completions->fd, F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, -errno, "cannot create a completion channel");
    /* Or one CPU would take the interrupts of every core. */
    int vector =
        context->num_comp_vectors > 1 ? abs(sched_getcpu()) % context->num_comp_vectors : 0;
    verbs->cq = ibv_create_cq(context, SEND_QUEUE_DEPTH + SLOTS, NULL, verbs->completions, vector);
    if (verbs->cq == NULL)
        return error_system(err, -errno, "cannot create a completion queue");
    ev_io_init(&verbs->completion_watcher, on_notified, verbs->completions->fd, EV_READ);
    ev_io_start(loop_ev(verbs->channel.core), &verbs->completion_watcher);
    loop_poll(verbs->channel.core, &verbs->poller);
    return 0;
}

/* No query tells how much a device can send inline, so ask for less until it agrees. */
static int create_qp(struct verbs_channel *verbs, struct error *err)
{
    for (uint32_t inline_bytes = INLINE_BYTES_WANTED;; inline_bytes /= 4) {
        struct ibv_qp_init_attr attributes = {
            .qp_context = verbs->id,
            .send_cq = verbs->cq,
            .recv_cq = verbs->cq,
            .cap = { .max_send_wr = SEND_QUEUE_DEPTH,
                     .max_recv_wr = SLOTS,
                     .max_send_sge = 1,
                     .max_recv_sge = 1,
                     .max_inline_data = inline_bytes },
            .qp_type = IBV_QPT_RC,
        };
        if (rdma_create_qp(verbs->id, verbs->domain->pd, &attributes) == 0) {
            verbs->inline_bytes = attributes.cap.max_inline_data;
            verbs->domain->queue_pairs++;
            return 0;
        }
        if (inline_bytes == 0)
            return error_system(err, -errno, "cannot create a queue pair");
    }
}

int queue_pair_create(struct verbs_channel *verbs, struct error *err)
{
    struct core *core = verbs->channel.core;
    if (domain_join(verbs, err) < 0 || create_cq(verbs, err) < 0 || create_qp(verbs, err) < 0 ||
        core->ops->map(core, &verbs->slots, SLOT_MEMORY_BYTES, SHARING_NONE, err) < 0)
        return error_code(err);
    verbs->slots_mr =
        ibv_reg_mr(verbs->domain->pd, verbs->slots.base, SLOT_MEMORY_BYTES, IBV_ACCESS_LOCAL_WRITE);
    if (verbs->slots_mr == NULL)
        return registration_failed(-errno, SLOT_MEMORY_BYTES, err);
    verbs->credits = CREDITS;
    for (; verbs->used_count < SLOTS; verbs->used_count++)
        verbs->used_slots[verbs->used_count] = verbs->used_count;
    post_receives(verbs);
    return 0;
}

void queue_pair_destroy(struct verbs_channel *verbs)
{
    struct core *core = verbs->channel.core;
    task_cancel(&verbs->post);
    list_remove(&verbs->poller.node);
    ev_io_stop(loop_ev(core), &verbs->completion_watcher);
    if (verbs->id != NULL && verbs->id->qp != NULL) {
        rdma_destroy_qp(verbs->id);
        verbs->domain->queue_pairs--;
    }
    if (verbs->cq != NULL)
        ibv_destroy_cq(verbs->cq);
    if (verbs->completions != NULL)
        ibv_destroy_comp_channel(verbs->completions);
    if (verbs->slots_mr != NULL)
        ibv_dereg_mr(verbs->slots_mr);
    if (verbs->slots.base != NULL)
        core->ops->unmap(core, &verbs->slots);
}
