#include "brokerd/stream/rights.h"

#include "base/diag.h"
#include "hop/requests.h"

/* A read key's cursors are set apart, so that it cannot pass data off as taken by someone else. */
#define READER_PREFIX "reader-"

enum effect {
    EFFECT_CHANGES,
    EFFECT_READS,
    EFFECT_READS_UNLESS_NAMED, /* it changes something if the hello names a receiver */
};

/* A request with no row here is refused to a read key. */
static const struct {
    const char *action; /* after "asks to" */
    enum effect effect;
} request_defs[REQUEST_COUNT] = {
    [REQUEST_LIST] = { "list the streams", EFFECT_READS },
    [REQUEST_STAT] = { "show it", EFFECT_READS },
    [REQUEST_END] = { "end it", EFFECT_CHANGES },
    [REQUEST_DELETE] = { "delete it", EFFECT_CHANGES },
    [REQUEST_FORGET] = { "forget a cursor", EFFECT_CHANGES },
    [REQUEST_ABORT] = { "abort it", EFFECT_CHANGES },
    [REQUEST_GAP] = { "record a gap", EFFECT_CHANGES },
    [REQUEST_RETRY] = { "retry what a group has parked", EFFECT_CHANGES },
    [REQUEST_WATCH] = { "watch the streams", EFFECT_READS },
    [REQUEST_PATTERNS] = { "forget a pattern", EFFECT_READS_UNLESS_NAMED },
    [REQUEST_SET] = { "set its limits", EFFECT_CHANGES },
    [REQUEST_PROMOTE] = { "promote a replica", EFFECT_CHANGES },
    [REQUEST_STANDING] = { "show the broker", EFFECT_READS },
    [REQUEST_REPLICAS] = { "show its replicas", EFFECT_READS },
};

static const char *action_of(const struct hello *hello)
{
    if (hello->role == PEER_SENDER)
        return "send";
    bool is_named = hello->role == PEER_OPERATOR && hello->request < REQUEST_COUNT &&
                    request_defs[hello->request].action != NULL;
    return is_named ? request_defs[hello->request].action : "change it";
}

static bool only_reads(const struct hello *hello)
{
    if (hello->role != PEER_OPERATOR)
        return hello->role == PEER_RECEIVER;
    enum effect effect =
        hello->request < REQUEST_COUNT ? request_defs[hello->request].effect : EFFECT_CHANGES;
    return effect == EFFECT_READS ||
           (effect == EFFECT_READS_UNLESS_NAMED && hello->name[0] == '\0');
}

int rights_check(const struct link *link, struct error *err)
{
    const struct hello *hello = &link->hello;
    if (!link->key.only_reads)
        return 0;
    if (!only_reads(hello))
        return error_set(err, -ERROR_CONFLICT,
                         "this key can only read; to %s, give a pipeline.key_file that can write",
                         action_of(hello));
    if (hello->keeps_cursor != CURSOR_NONE &&
        strncmp(hello->name, READER_PREFIX, strlen(READER_PREFIX)) != 0)
        return error_set(err, -ERROR_CONFLICT,
                         "this key can only read, so it cannot move the cursor %s; set %s to a "
                         "name that starts with \"" READER_PREFIX "\"",
                         hello->name,
                         hello_is_of_member(hello) ? "receiver.group" : "receiver.name");
    return 0;
}

void rights_record(const struct link *link, const struct error *refusal)
{
    const struct hello *hello = &link->hello;
    if (only_reads(hello))
        return;
    if (refusal != NULL)
        diag_warning("stream %s: refused the request of %s to %s: %s", hello->stream,
                     link_caller(link).text, action_of(hello), refusal->text);
    else
        diag_info("stream %s: %s asks to %s%s%s", hello->stream, link_caller(link).text,
                  action_of(hello), hello->name[0] != '\0' ? ": " : "", hello->name);
}

/* The peer dials again, with whatever its key file holds by then. */
void rights_review(struct list *links, const struct key_set *valid)
{
    static const struct error withdrawn = { -ERROR_AWAY, "this link's key was withdrawn" };
    LIST_EACH(link, links, struct link, node) {
        if (!link->is_introduced || !link->key.is_set || link->state >= LINK_PARTING)
            continue;
        const struct key *key = key_set_find(valid, &link->key);
        if (key != NULL)
            link->key = *key;
        struct error ignored;
        if (key != NULL && rights_check(link, &ignored) == 0)
            continue;
        diag_warning("stream %s: ending the link of %s, whose key was withdrawn",
                     link->hello.stream, link_caller(link).text);
        link_part(link, &withdrawn);
    }
}
