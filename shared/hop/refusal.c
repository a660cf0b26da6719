#include "hop/refusal.h"

static const enum error_kind plain_kinds[REFUSAL_KIND_COUNT] = {
    [REFUSAL_FINAL] = ERROR_REFUSED,
    [REFUSAL_CONFLICT] = ERROR_CONFLICT,
    [REFUSAL_AWAY] = ERROR_AWAY,
    [REFUSAL_REJOIN] = ERROR_REJOIN,
};

static const enum error_kind detailed_kinds[] = {
    [CAUSE_SHORTAGE] = ERROR_SHORTAGE,
    [CAUSE_MISMATCH] = ERROR_MISMATCH,
    [CAUSE_GARBLED] = ERROR_GARBLED,
    [CAUSE_PROTOCOL] = ERROR_PROTOCOL,
};

static enum refusal_kind refusal_kind_of(int code)
{
    for (enum refusal_kind kind = 0; kind < REFUSAL_KIND_COUNT; kind++)
        if (plain_kinds[kind] == error_kind_of(code))
            return kind;
    return error_can_pass(code) ? REFUSAL_AWAY : REFUSAL_FINAL;
}

static enum refusal_cause cause_of(int code)
{
    for (enum refusal_cause cause = CAUSE_NONE + 1; cause < COUNT_OF(detailed_kinds); cause++)
        if (detailed_kinds[cause] == error_kind_of(code))
            return cause;
    return CAUSE_NONE;
}

void refusal_write(struct frame_writer *writer, const struct error *why, uint64_t position)
{
    const struct refusal refusal = { refusal_kind_of(why->code) };
    const struct refusal_detail detail = { .cause = cause_of(why->code), .position = position };
    size_t bytes = sizeof(refusal) + strlen(why->text);
    uint8_t *body = frame_body(writer);
    memcpy(body, &refusal, sizeof(refusal));
    memcpy(body + sizeof(refusal), why->text, strlen(why->text) + 1);
    if (detail.cause != CAUSE_NONE) {
        memcpy(body + bytes + 1, &detail, sizeof(detail));
        bytes += 1 + sizeof(detail);
    }
    frame_commit(writer, FRAME_REFUSE, bytes);
}

bool refusal_read(const struct frame *frame, struct error *why, uint64_t *position)
{
    struct refusal refusal;
    struct refusal_detail detail = { 0 };
    if (!frame_read(frame, &refusal, sizeof(refusal)) || refusal.kind >= REFUSAL_KIND_COUNT)
        return false;
    const char *text = (const char *)frame->body + sizeof(refusal);
    size_t room = frame->bytes - sizeof(refusal);
    size_t length = strnlen(text, room);
    if (room - length > sizeof(detail))
        memcpy(&detail, text + length + 1, sizeof(detail));
    bool is_detailed = detail.cause != CAUSE_NONE && detail.cause < COUNT_OF(detailed_kinds);
    enum error_kind kind = is_detailed ? detailed_kinds[detail.cause] : plain_kinds[refusal.kind];
    error_format(why, -(int)kind, "%.*s", (int)length, text);
    *position = detail.position;
    return true;
}
