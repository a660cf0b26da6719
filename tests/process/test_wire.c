/*
 * Plays the bytes that release 0.1's srcd and sinkd sent over tcp to today's broker, and compares
 * its answers with those of that release's. In a recording, ">" is the client and "<" the broker.
 * Each later feature has recordings of its own. They must never change.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#include "hop/frames.h"
#include "support/process.h"
#include "transport/socket/socket.h"

#define TEXT "one\ntwo\nthree\n"

struct replay {
    int fd;
    uint8_t message[CHANNEL_MESSAGE_BYTES];
    size_t at;
    size_t bytes;
    bool compares;  /* the stream is the one that was recorded */
    struct ack ack; /* the newest */
    char refusal[ERROR_TEXT_BYTES];
};

static struct frame frame_at(const uint8_t *data)
{
    struct frame_header header;
    memcpy(&header, data, sizeof(header));
    return (struct frame){ header.type, header.bytes, data + sizeof(header) };
}

static struct frame next_frame(struct replay *replay)
{
    struct packet packet;
    if (replay->at == replay->bytes) {
        assert_int_equal(recv(replay->fd, &packet, sizeof(packet), MSG_WAITALL), sizeof(packet));
        assert_int_equal(packet.type, PACKET_MESSAGE);
        assert_int_equal(recv(replay->fd, replay->message, packet.bytes, MSG_WAITALL),
                         packet.bytes);
        replay->at = 0;
        replay->bytes = packet.bytes;
    }
    const struct frame frame = frame_at(replay->message + replay->at);
    replay->at += sizeof(struct frame_header) + frame.bytes;
    assert_true(frame.type != FRAME_GAP && frame.type != FRAME_ABORT);
    if (frame.type == FRAME_ACK)
        assert_true(frame_read(&frame, &replay->ack, sizeof(replay->ack)));
    if (frame.type == FRAME_REFUSE)
        text_format(replay->refusal, sizeof(replay->refusal), "%.*s", (int)frame.bytes - 4,
                    (const char *)frame.body + 4);
    return frame;
}

/* Acks may be merged or split, so it is enough to have heard as much. */
static void expect_ack(struct replay *replay, const struct frame *old)
{
    struct ack ack = { 0 };
    assert_true(frame_read(old, &ack, sizeof(ack)));
    while (replay->ack.credit == 0 || replay->ack.confirmed.position < ack.confirmed.position ||
           replay->ack.end_confirmed < ack.end_confirmed)
        next_frame(replay);
    assert_true(mark_equal(replay->ack.confirmed, ack.confirmed));
}

static void expect_frame(struct replay *replay, const struct frame *old)
{
    /* The bytes that hold no random id, no time and nothing that was reserved. */
    static const struct span same[] = {
        [FRAME_WELCOME] = { 0, 4 }, [FRAME_START] = { 16, 64 }, [FRAME_RESUME] = { 16, 92 },
        [FRAME_OFFER] = { 0, 32 },  [FRAME_PART] = { 0, 38 },   [FRAME_END] = { 0, 28 },
    };
    struct frame frame = { 0 };
    if (old->type == FRAME_HEARTBEAT)
        return;
    if (old->type == FRAME_ACK) {
        expect_ack(replay, old);
        return;
    }
    while (frame.type != old->type && replay->refusal[0] == '\0')
        frame = next_frame(replay);
    if (replay->refusal[0] != '\0' || !replay->compares)
        return;
    const struct span span = same[old->type];
    assert_true(frame.bytes >= old->bytes);
    assert_memory_equal((const uint8_t *)frame.body + span.first,
                        (const uint8_t *)old->body + span.first, span.end - span.first);
    const size_t flag_at = offsetof(struct offer_frame, has_envelopes);
    if (old->type == FRAME_OFFER)
        assert_int_equal(frame.body[flag_at], old->bytes > flag_at ? old->body[flag_at] : 0);
}

static void expect_packets(struct replay *replay, const uint8_t *data, size_t bytes)
{
    struct packet packet;
    for (const uint8_t *at = data; at < data + bytes;) {
        memcpy(&packet, at, sizeof(packet));
        at += sizeof(packet);
        for (const uint8_t *end = at + packet.bytes; at < end;) {
            const struct frame old = frame_at(at);
            expect_frame(replay, &old);
            at += sizeof(struct frame_header) + old.bytes;
        }
    }
}

/* Returns the text of the broker's refusal, if there is one. */
static const char *play_to(struct process *broker, const char *name, bool compares)
{
    static struct replay replay;
    char path[PATH_MAX];
    uint8_t data[4096] = { 0 };
    const struct sockaddr_in address = { AF_INET,
                                         htons((uint16_t)strtol(
                                             strrchr(address_of(broker), ':') + 1, NULL, 10)),
                                         { htonl(INADDR_LOOPBACK) },
                                         { 0 } };
    const struct timeval patience = { .tv_sec = 180 };
    replay = (struct replay){ .fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0),
                              .compares = compares };
    setsockopt(replay.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    assert_int_equal(connect(replay.fd, (const struct sockaddr *)&address, sizeof(address)), 0);
    char *recording =
        file_read(text_format(path, sizeof(path), WEIR_FIXTURE_DIR "/%s", name), NULL);
    char *rest = recording;
    for (const char *line = NULL;
         (line = strsep(&rest, "\n"))[0] != '\0' && replay.refusal[0] == '\0';) {
        size_t bytes = strlen(line + 1) / 2;
        for (size_t i = 0; i < bytes; i++)
            data[i] =
                (uint8_t)strtoul((char[]){ line[1 + 2 * i], line[2 + 2 * i], '\0' }, NULL, 16);
        if (line[0] == '>')
            assert_int_equal(write(replay.fd, data, bytes), bytes);
        else
            expect_packets(&replay, data, bytes);
    }
    shutdown(replay.fd, SHUT_WR);
    while (read(replay.fd, data, sizeof(data)) > 0)
        continue;
    close(replay.fd);
    free(recording);
    return replay.refusal;
}

static const char *play(struct process *broker, const char *name)
{
    return play_to(broker, name, true);
}

static void clients_of_wire_1_send_and_receive(void **state)
{
    struct process *broker = start_broker("");
    assert_string_equal(play(broker, "wire-1/sender"), "");
    assert_string_equal(output_of(run(0, "weir log cat log default")), TEXT);
    assert_string_equal(play(broker, "wire-1/receiver"), "");
    await_message(broker, "receiver default has all of it");
}

static void they_are_told_to_upgrade_for_a_stream_that_was_aborted(void **state)
{
    struct process *broker = start_broker("");
    assert_string_equal(play(broker, "wire-1/sender"), "");
    run(0, "weir stream abort %s", address_of(broker));
    check_contains(play(broker, "wire-1/sender"),
                   "this sender is too old to know of those; upgrade");
    check_contains(play(broker, "wire-1/receiver"),
                   "this receiver is too old to know of those; upgrade");
}

/* The receiver starts at a time in 1970, and stops before position 2. */
static void clients_with_envelopes_and_ranges_send_and_receive(void **state)
{
    struct process *broker = start_broker("");
    assert_string_equal(play(broker, "envelopes-and-ranges/sender"), "");
    assert_string_equal(output_of(run(0, "weir log cat log default")), TEXT);
    check_contains(output_of(run(0, "weir stream read %s", address_of(broker))),
                   "\"bytes\":4,\"meta\":{\"frame\":1}}\n");
    assert_string_equal(play(broker, "envelopes-and-ranges/receiver"), "");
    await_message(broker, "receiver default has all before its receiver.until");
    check_contains(play_to(broker, "wire-1/receiver", false),
                   "it has messages with metadata, and this receiver is too old to know of those");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        process_test(clients_of_wire_1_send_and_receive),
        process_test(clients_with_envelopes_and_ranges_send_and_receive),
        process_test(they_are_told_to_upgrade_for_a_stream_that_was_aborted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
