/* An inlet reads its frames here. Nothing that the outlet claims is used before it is checked. */
#include <stdlib.h>

#include "hop/inlet_internal.h"

static void wake_owner(struct inlet *inlet)
{
    task_defer(inlet->setup.core, inlet->setup.wake);
}

static int follow(struct inlet *inlet, struct mark mark, struct error *err)
{
    const struct mark *due = &inlet->offered;
    if (inlet->setup.takes_gaps && mark.position > due->position && mark.offset > due->offset) {
        const struct drops drops = { mark.position - due->position, mark.offset - due->offset };
        drops_add(&inlet->drops, drops);
        counter_add(inlet->setup.counters, COUNTER_messages_dropped, drops.messages);
        counter_add(inlet->setup.counters, COUNTER_bytes_dropped, drops.bytes);
        inlet->offered = mark;
    }
    if (mark_equal(mark, *due))
        return 0;
    return error_set(err, -ERROR_PROTOCOL, "the data at %s does not follow what came before %s",
                     format_mark(mark).text, format_mark(*due).text);
}

static bool is_acceptable(const struct inlet *inlet, const struct offer_frame *offer)
{
    const struct shape *shape = &inlet->setup.shape;
    return inlet->arriving == NULL && !inlet->end_offered &&
           inlet->offer_count < inlet->ack.credit && offer->count > 0 &&
           offer->count <= shape->batch_messages && offer->bytes <= shape->batch_bytes &&
           offer->locator_count <= inlet->setup.locators_max &&
           (offer->locator_count > 0 || (inlet->setup.takes_inline && !offer->from_sender)) &&
           (!offer->from_sender || inlet->setup.takes_direct) &&
           (offer->is_leased != 0) == inlet->setup.takes_leases &&
           (!offer->is_broadcast || offer->count == 1);
}

static int on_offer(struct inlet *inlet, const struct frame *frame, struct error *err)
{
    struct leased_offer whole;
    size_t least =
        inlet->setup.takes_leases ? sizeof(whole) : offsetof(struct offer_frame, time_ns);
    if (!frame_read_grown(frame, &whole, least, sizeof(whole)) ||
        !is_acceptable(inlet, &whole.offer))
        return frame_unexpected(frame, err);
    const struct offer_frame offer = whole.offer;
    if (follow(inlet, offer.mark, err) < 0)
        return error_code(err);

    struct intake *intake = inlet->setup.events->take(inlet);
    batch_set_payload(&intake->batch, intake->buffer, offer.bytes);
    intake->batch.count = offer.count;
    intake->batch.has_envelopes = offer.has_envelopes != 0;
    intake->batch.is_broadcast = offer.is_broadcast != 0;
    intake->batch.position_shift = offer.is_leased ? whole.position - offer.mark.position : 0;
    intake->batch.time_ns = offer.time_ns;
    intake->from_sender = offer.from_sender != 0;
    /* A broadcast is copied aside before the log could check it. */
    intake->may_map = offer.may_map != 0 && offer.locator_count == 1 && !offer.is_broadcast;
    intake->locator_count = offer.locator_count;
    intake->born_ns = offer.born_ns;
    intake->offered_ns = core_now(inlet->setup.core);
    intake->requested = offer.locator_count == 0 ? offer.bytes : 0;
    intake->landed = 0;
    intake->scan = (struct batch_scan){ 0 };
    inlet->offer_count++;
    inlet->arriving = intake;
    inlet->body_received = 0;
    if (!inlet->setup.skips_payload)
        busy_time_enter(&inlet->transfer, intake->offered_ns);
    return 0;
}

static bool locators_add_up(const struct intake *intake)
{
    uint64_t missing = intake->batch.bytes;
    for (uint32_t i = 0; i < intake->locator_count; i++) {
        if (intake->locators[i].bytes == 0 || intake->locators[i].bytes > missing)
            return false;
        missing -= intake->locators[i].bytes;
    }
    return missing == 0 || intake->locator_count == 0;
}

static int on_table_complete(struct inlet *inlet, struct intake *intake, struct error *err)
{
    if (!batch_table_is_valid(&intake->batch, inlet->setup.shape.message_bytes) ||
        !locators_add_up(intake))
        return error_set(err, -ERROR_PROTOCOL,
                         "the batch at position %" PRIu64 " has lengths "
                         "that do not add up",
                         inlet->offered.position);
    batch_set_mark(&intake->batch, inlet->offered);
    inlet->offered = intake->batch.end;
    if (!inlet->setup.skips_payload) {
        list_append(&inlet->intakes, &intake->node);
        inlet->pulling = inlet->pulling == NULL ? intake : inlet->pulling;
        task_defer(inlet->setup.core, &inlet->pump);
    }
    if (inlet->setup.events->on_offered != NULL)
        inlet->setup.events->on_offered(inlet, intake);
    wake_owner(inlet);
    return 0;
}

/* Copies what belongs to the section of the body at [start, start + size), and steps over it. */
static uint64_t copy_section(struct inlet *inlet, struct frame *part, void *section, uint64_t start,
                             uint64_t size)
{
    if (part->bytes == 0 || inlet->body_received >= start + size)
        return 0;
    uint64_t bytes = min_u64(part->bytes, start + size - inlet->body_received);
    memcpy((uint8_t *)section + (inlet->body_received - start), part->body, bytes);
    inlet->body_received += bytes;
    part->body += bytes;
    part->bytes -= (uint32_t)bytes;
    return bytes;
}

static int on_part(struct inlet *inlet, const struct frame *frame, struct error *err)
{
    struct intake *intake = inlet->arriving;
    if (intake == NULL)
        return frame_unexpected(frame, err);
    struct batch *batch = &intake->batch;
    uint64_t total = offer_body_bytes(intake->locator_count, batch);
    uint64_t table_at = intake->locator_count * sizeof(struct locator);
    uint64_t payload_at = table_at + batch->count * sizeof(struct message);
    if (frame->bytes > total - inlet->body_received)
        return frame_unexpected(frame, err);

    struct frame part = *frame;
    copy_section(inlet, &part, intake->locators, 0, table_at);
    if (copy_section(inlet, &part, batch->table, table_at, payload_at - table_at) > 0 &&
        inlet->body_received == payload_at && on_table_complete(inlet, intake, err) < 0)
        return error_code(err);
    uint64_t landed =
        copy_section(inlet, &part, intake->buffer->data, payload_at, total - payload_at);
    if (landed > 0)
        inlet_count_landed(inlet, intake, landed);
    if (inlet->body_received == total)
        inlet->arriving = NULL;
    return 0;
}

static int on_end(struct inlet *inlet, const struct frame *frame, struct error *err)
{
    struct end_frame end;
    if (inlet->arriving != NULL || inlet->end_offered || !frame_read(frame, &end, sizeof(end)))
        return frame_unexpected(frame, err);
    if (follow(inlet, end.mark, err) < 0)
        return error_code(err);
    inlet->keeps_open = end.keeps_open != 0;
    inlet->end_offered = true;
    wake_owner(inlet);
    return 0;
}

static int on_frame(struct flow *flow, const struct frame *frame, struct error *err)
{
    struct inlet_port *port = port_of(flow);
    if (port != &port->inlet->upstream)
        return frame_unexpected(frame, err);
    switch (frame->type) {
    case FRAME_OFFER:
        return on_offer(port->inlet, frame, err);
    case FRAME_PART:
        return on_part(port->inlet, frame, err);
    case FRAME_END:
        return on_end(port->inlet, frame, err);
    default:
        return frame_unexpected(frame, err);
    }
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    struct inlet *inlet = port_of(flow)->inlet;
    if (inlet->ack_is_due && frame_put(writer, FRAME_ACK, &inlet->ack, sizeof(inlet->ack)))
        inlet->ack_is_due = false;
}

static void on_closed(struct flow *flow)
{
    struct inlet_port *port = port_of(flow);
    if (port->link->ending == ENDING_BY_US && port->link->why.code == -ERROR_GARBLED)
        counter_add(port->inlet->setup.counters, COUNTER_checksum_errors, 1);
    port->link = NULL;
}

void inlet_acknowledge(struct inlet *inlet, const struct ack *ack)
{
    struct link *link = inlet->upstream.link;
    if (!link_is_open(link) || memcmp(ack, &inlet->ack, sizeof(*ack)) == 0)
        return;
    ASSERT(ack->credit >= inlet->ack.credit && ack->released >= inlet->ack.released);
    inlet->ack = *ack;
    inlet->ack_is_due = true;
    link_wake_first(link);
}

void inlet_init(struct inlet *inlet, const struct inlet_setup *setup)
{
    const struct flow flow = { .on_frame = on_frame,
                               .on_pulled = inlet_on_pulled,
                               .on_closed = on_closed };
    *inlet = (struct inlet){
        .setup = *setup,
        .upstream = { .flow = flow, .inlet = inlet },
        .direct = { .flow = flow, .inlet = inlet },
        .offered = setup->start,
        .received = setup->start,
        .ack = { .released = setup->start.position, .confirmed = setup->start },
        .pulls = calloc(setup->pulls_max, sizeof(struct inlet_pull)),
    };
    inlet->upstream.flow.fill = fill;
    counter_set(setup->counters, COUNTER_pulls_max, setup->skips_payload ? 0 : setup->pulls_max);
    list_init(&inlet->intakes);
    task_init(&inlet->pump, inlet_pump);
    for (uint32_t i = 0; inlet->pulls != NULL && i < setup->pulls_max; i++) {
        inlet->pulls[i].next_spare = inlet->spare_pulls;
        inlet->spare_pulls = &inlet->pulls[i];
    }
}

void inlet_destroy(struct inlet *inlet)
{
    ASSERT(inlet->upstream.link == NULL && inlet->direct.link == NULL);
    task_cancel(&inlet->pump);
    free(inlet->pulls);
}

static void attach(struct inlet_port *port, struct link *link)
{
    struct inlet *inlet = port->inlet;
    port->link = link;
    link_land_in(link, inlet->setup.pool, &inlet->pump);
    link->flow = &port->flow;
    if (inlet->pulls == NULL)
        link_lack_memory(link);
    task_defer(inlet->setup.core, &inlet->pump);
}

void inlet_attach(struct inlet *inlet, struct link *link)
{
    attach(&inlet->upstream, link);
}

void inlet_attach_direct(struct inlet *inlet, struct link *link)
{
    attach(&inlet->direct, link);
}

bool inlet_needs_direct(const struct inlet *inlet)
{
    LIST_EACH(intake, &inlet->intakes, struct intake, node)
        if (intake->from_sender && intake->landed < intake->batch.bytes)
            return true;
    return false;
}
