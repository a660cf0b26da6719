#include "hop/acceptor.h"

#include "base/diag.h"
#include "hop/integrity.h"
#include "hop/trust.h"

#define STRANGERS_MAX 256

static void on_hello(struct link *link, const struct hello *hello)
{
    struct acceptor *acceptor = link->owner;
    acceptor->on_hello(acceptor, link, hello);
}

static void on_closed(struct link *link, const struct error *why)
{
    struct acceptor *acceptor = link->owner;
    /* A peer that waits for a descriptor comes back twice a second, and the owner says so itself.
     */
    if (why->code != 0 && !acceptor->is_shut && !error_is_of_descriptors(why->code) &&
        why->code != -ERROR_REJOIN)
        diag_warning("turned away %s: %s", link_caller(link).text, why->text);
    task_defer(acceptor->core, acceptor->wake);
}

static const struct link_events stranger_events = { .on_hello = on_hello, .on_closed = on_closed };

static bool acceptor_owns(const struct link *link)
{
    return link->events == &stranger_events;
}

void acceptor_open(struct acceptor *acceptor)
{
    list_init(&acceptor->links);
}

static struct greeting greeting_of(const struct arrival *arrival)
{
    struct greeting greeting;
    memcpy(&greeting, arrival->greeting, sizeof(greeting));
    return greeting;
}

uint32_t arrival_stream_hash(const struct arrival *arrival)
{
    return greeting_of(arrival).stream_hash;
}

/* The oldest gives way, or silent callers could keep out the rest until their deadlines. */
static bool make_room(struct acceptor *acceptor)
{
    struct link *oldest = NULL;
    unsigned count = 0;
    LIST_EACH(link, &acceptor->links, struct link, node) {
        count += acceptor_owns(link);
        if (oldest == NULL && acceptor_owns(link) && link->state != LINK_CLOSING)
            oldest = link;
    }
    if (count >= STRANGERS_MAX && oldest != NULL) {
        struct error err;
        error_format(&err, -ERROR_SHORTAGE, "too many callers have not finished their handshake");
        link_close(oldest, &err);
    }
    return count < 2 * STRANGERS_MAX; /* with those that are still closing */
}

/* A caller that is refused gets a link too, only to hear why. */
static void start_link(struct acceptor *acceptor, struct arrival *arrival, uid_t user,
                       const struct error *refusal)
{
    const struct link_setup setup = { acceptor->core, acceptor->conf,  &stranger_events,
                                      acceptor,       acceptor->stats, acceptor->keyring };
    struct link *link = link_accept(&setup, arrival);
    if (link == NULL)
        return;
    link->caller_user = user;
    list_append(&acceptor->links, &link->node);
    if (refusal->code != 0)
        link_part(link, refusal);
}

static int check_version(unsigned version, struct error *err)
{
    if (version == PROTOCOL_VERSION)
        return 0;
    return error_set(
        err, -ERROR_CONFLICT,
        "the connecting side speaks protocol version %u and the listening side version %u; "
        "run the same release on both",
        version, PROTOCOL_VERSION);
}

void acceptor_receive(struct acceptor *acceptor, struct arrival *arrival)
{
    const struct greeting greeting = greeting_of(arrival);
    bool is_by_user = trust_is_by_user(acceptor->conf);
    bool asks_user = is_by_user || arrival->transport->is_local; /* whose addresses tell nothing */
    uid_t user = USER_UNKNOWN;
    struct error refusal = { 0 };
    if (greeting.magic != PROTOCOL_MAGIC || integrity_of_greeting(&greeting) == INTEGRITY_BROKEN ||
        acceptor->is_shut || (asks_user && arrival->transport->identify(arrival, &user) < 0)) {
        arrival->transport->reject(arrival);
        return;
    }
    if (check_version(greeting.version, &refusal) == 0 && is_by_user)
        trust_check_caller(user, acceptor->also_admits, &refusal);
    if (greeting.version == PROTOCOL_VERSION && greeting_joins(&greeting)) {
        LIST_EACH(link, &acceptor->links, struct link, node) {
            if (refusal.code == 0 && !acceptor_owns(link) &&
                id_equal(link->greeting.link, greeting.link)) {
                link_join(link, arrival, &greeting);
                return;
            }
        }
    } else if (make_room(acceptor)) {
        start_link(acceptor, arrival, user, &refusal);
        return;
    }
    arrival->transport->reject(arrival);
}

void acceptor_shut(struct acceptor *acceptor, const struct error *why)
{
    acceptor->is_shut = true;
    LIST_EACH(link, &acceptor->links, struct link, node)
        if (acceptor_owns(link))
            link_part(link, why);
}
