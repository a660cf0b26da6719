/* What a channel's ends say to each other over the fabric: messages, receipts and counts. */
#include <string.h>

#include "transport/ofi/internal.h"

/* Messages leave some of the window to receipts. */
#define MESSAGE_WINDOW (WINDOW - 2)

_Static_assert(CHANNEL_PULLS_MAX * sizeof(struct receipt) <= CHANNEL_MESSAGE_BYTES,
               "one note takes every receipt");
_Static_assert(sizeof(struct datagram_header) == 24 && sizeof(struct endpoint_info) == 344,
               "changing these changes the wire format");

void datagrams_start(struct ofi_channel *ofi)
{
    struct datagram *datagrams = (struct datagram *)(void *)ofi->datagrams.base;
    ofi->own.token = ofi->peer.token;
    for (size_t i = 0; i < COUNT_OF(ofi->operations); i++) {
        struct operation *operation = &ofi->operations[i];
        enum operation_kind kind = i < SEND_SLOTS                   ? OPERATION_SEND
                                   : i < SEND_SLOTS + RECEIVE_SLOTS ? OPERATION_RECEIVE
                                                                    : OPERATION_READ;
        *operation = (struct operation){
            .kind = kind, .owner = ofi, .datagram = kind != OPERATION_READ ? &datagrams[i] : NULL
        };
        if (kind == OPERATION_RECEIVE)
            progress_post(ofi->port, operation);
        else
            list_append(kind == OPERATION_SEND ? &ofi->spare_sends : &ofi->spare_reads,
                        &operation->node);
    }
}

static struct operation *next_send(struct ofi_channel *ofi, uint32_t window)
{
    if (!ofi->is_open || !channel_is_live(&ofi->channel) ||
        ofi->own.number - ofi->peer_taken >= window)
        return NULL;
    return LIST_FIRST(&ofi->spare_sends, struct operation, node);
}

static void send_datagram(struct ofi_channel *ofi, enum datagram_kind kind, size_t bytes)
{
    struct operation *operation = LIST_FIRST(&ofi->spare_sends, struct operation, node);
    list_remove(&operation->node);
    ofi->own.kind = kind;
    operation->datagram->header = ofi->told = ofi->own;
    operation->bytes = sizeof(struct datagram_header) + bytes;
    ofi->own.number += kind != DATAGRAM_COUNTS;
    progress_post(ofi->port, operation);
}

uint8_t *ofi_claim(struct channel *channel)
{
    struct operation *operation = next_send(ofi_of(channel), MESSAGE_WINDOW);
    ofi_of(channel)->wants_room = operation == NULL;
    return operation != NULL ? operation->datagram->body : NULL;
}

void ofi_send(struct channel *channel, size_t bytes)
{
    send_datagram(ofi_of(channel), DATAGRAM_MESSAGE, bytes);
}

void ofi_pull(struct channel *channel, struct pull *pull)
{
    struct ofi_channel *ofi = ofi_of(channel);
    struct operation *operation = LIST_FIRST(&ofi->spare_reads, struct operation, node);
    ASSERT(operation != NULL);
    list_remove(&operation->node);
    operation->pull = pull;
    progress_post(ofi->port, operation);
}

static void send_receipts(struct ofi_channel *ofi)
{
    struct operation *operation = next_send(ofi, WINDOW);
    size_t bytes = 0;
    if (operation == NULL || list_is_empty(&ofi->landed))
        return;
    LIST_EACH(pull, &ofi->landed, struct pull, node) {
        const struct receipt receipt = { pull->source, pull->offset, pull->bytes };
        memcpy(operation->datagram->body + bytes, &receipt, sizeof(receipt));
        bytes += sizeof(receipt);
    }
    list_splice(&ofi->unconfirmed, &ofi->landed);
    send_datagram(ofi, DATAGRAM_RECEIPTS, bytes);
}

void datagrams_flush(struct ofi_channel *ofi)
{
    send_receipts(ofi);
    if (ofi->wants_room && next_send(ofi, MESSAGE_WINDOW) != NULL) {
        ofi->wants_room = false;
        ofi->channel.events->on_room(&ofi->channel);
    }
    if ((ofi->own.confirmed != ofi->told.confirmed ||
         ofi->own.taken - ofi->told.taken >= WINDOW / 3) &&
        next_send(ofi, UINT32_MAX) != NULL)
        send_datagram(ofi, DATAGRAM_COUNTS, 0);
}

static void break_off(struct ofi_channel *ofi)
{
    channel_fail_with(&ofi->channel, -ERROR_PROTOCOL, "the peer does not speak Weir's protocol");
}

static void take_counts(struct ofi_channel *ofi, const struct datagram_header *header)
{
    if (header->taken - ofi->peer_taken <= ofi->own.number - ofi->peer_taken)
        ofi->peer_taken = header->taken;
    while ((int32_t)(header->confirmed - ofi->peer_confirmed) > 0 &&
           channel_is_live(&ofi->channel)) {
        struct pull *pull = LIST_FIRST(&ofi->unconfirmed, struct pull, node);
        if (pull == NULL) {
            break_off(ofi);
            return;
        }
        list_remove(&pull->node);
        ofi->peer_confirmed++;
        ofi->channel.events->on_pulled(&ofi->channel, pull);
    }
}

static void take_receipts(struct ofi_channel *ofi, const uint8_t *body, size_t bytes)
{
    struct receipt receipt;
    for (size_t at = 0; at + sizeof(receipt) <= bytes; at += sizeof(receipt)) {
        memcpy(&receipt, body + at, sizeof(receipt));
        if (!memory_confirms(ofi->port, &receipt)) {
            channel_fail_with(&ofi->channel, -EACCES, "the peer pulled memory that is not exposed");
            return;
        }
        ofi->own.confirmed++;
    }
}

void datagrams_deliver(struct ofi_channel *ofi)
{
    struct operation *operation = NULL;
    while (ofi->is_open && channel_is_live(&ofi->channel) &&
           (operation = ofi->early[ofi->own.taken % WINDOW]) != NULL) {
        const struct datagram *datagram = operation->datagram;
        size_t bytes = operation->bytes - sizeof(struct datagram_header);
        ofi->early[ofi->own.taken++ % WINDOW] = NULL;
        if (datagram->header.kind == DATAGRAM_MESSAGE)
            ofi->channel.events->on_message(&ofi->channel, datagram->body, bytes);
        else
            take_receipts(ofi, datagram->body, bytes);
        progress_post(ofi->port, operation);
    }
}

/* Anyone who reaches the endpoint can send to it, so a datagram without a token is only dropped. */
static void on_received(struct port *port, struct operation *operation)
{
    const struct datagram_header header = operation->datagram->header;
    struct ofi_channel *ofi = LIST_FIRST(&port->channels, struct ofi_channel, port_node);
    while (ofi != NULL && (ofi->token != header.token || operation->bytes < sizeof(header)))
        ofi = LIST_NEXT(&port->channels, ofi, struct ofi_channel, port_node);
    if (ofi == NULL || header.kind == DATAGRAM_COUNTS)
        progress_post(port, operation);
    if (ofi == NULL || !channel_is_live(&ofi->channel))
        return;
    ofi->channel.heard_ns = core_now(port->core);
    port_note_contact(port);
    take_counts(ofi, &header);
    if (header.kind == DATAGRAM_COUNTS)
        return;
    if (header.number - ofi->own.taken >= WINDOW || ofi->early[header.number % WINDOW] != NULL) {
        break_off(ofi);
        return;
    }
    ofi->early[header.number % WINDOW] = operation;
    datagrams_deliver(ofi);
}

void datagrams_on_completion(struct operation *operation, size_t bytes)
{
    struct ofi_channel *ofi = operation->owner;
    if (ofi->port->must_close)
        return;
    if (operation->kind == OPERATION_SEND) {
        list_append(&ofi->spare_sends, &operation->node);
    } else if (operation->kind == OPERATION_RECEIVE) {
        operation->bytes = bytes;
        on_received(ofi->port, operation);
    } else {
        ofi->channel.heard_ns = core_now(ofi->channel.core);
        list_append(&ofi->landed, &operation->pull->node);
        list_append(&ofi->spare_reads, &operation->node);
    }
}
