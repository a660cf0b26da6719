#include "client/contacts.h"

#include <stdlib.h>

/* Copies the next broker of a list with spaces between them. Returns false at the end. */
static bool take_broker(const char **list, char addresses[DIRECT_TEXT_BYTES])
{
    *list += strspn(*list, " ");
    size_t length = strcspn(*list, " ");
    text_format(addresses, DIRECT_TEXT_BYTES, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static bool list_has(const struct address_list *list, const struct address *address)
{
    for (unsigned i = 0; i < list->count; i++)
        if (list->items[i].port == address->port && strcmp(list->items[i].host, address->host) == 0)
            return true;
    return false;
}

/* Rails that the user has listed may turn out to be several brokers, and then match none of them.
 */
static bool is_same_broker(const struct contacts *contacts, const struct contact *broker,
                           const struct address_list *told)
{
    const struct rail_plan *plan = &contacts->destination->plan;
    const struct address_list *known = &plan->remotes;
    struct address_list parsed;
    struct error ignored;
    unsigned shared = 0;
    if (broker->addresses != NULL) {
        if (address_parse_list(&parsed, broker->addresses, plan->transport->scheme, &ignored) < 0)
            return false;
        known = &parsed;
    }
    for (unsigned i = 0; i < known->count; i++)
        shared += list_has(told, &known->items[i]);
    return broker->addresses != NULL ? shared > 0 : shared == known->count;
}

/* Gives `count` if there is none. */
static unsigned find(const struct contacts *contacts, const struct address_list *told)
{
    unsigned index = 0;
    while (index < contacts->count && !is_same_broker(contacts, &contacts->brokers[index], told))
        index++;
    return index;
}

/* A local transport heeds only the port, so another host's address would lead to the wrong broker.
 */
static int keep_usable(struct address_list *list, const struct transport *transport,
                       const char *addresses, struct error *err)
{
    unsigned listed = list->count;
    list->count = 0;
    for (unsigned i = 0; i < listed; i++) {
        struct address address = list->items[i];
        if (address_resolve_numeric(&address, err) == 0 &&
            strcmp(address.scheme, transport->scheme) == 0 &&
            (!transport->is_local || address_is_loopback(&address)))
            list->items[list->count++] = address;
    }
    if (list->count > 0)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "it is on the broker at %.300s, which %s does not reach; connect by a "
                     "transport that every broker of the cluster has",
                     addresses, transport->scheme);
}

/* A full list gives up a broker that was told of, and has gone unasked for longest. */
static unsigned find_room(struct contacts *contacts)
{
    unsigned chosen = 0;
    if (contacts->count < CONTACTS_MAX)
        return contacts->count;
    for (unsigned i = ADDRESSES_MAX; i < CONTACTS_MAX; i++)
        if (i != contacts->current &&
            (chosen == 0 || contacts->brokers[i].turn < contacts->brokers[chosen].turn))
            chosen = i;
    return chosen;
}

int contacts_learn(struct contacts *contacts, const char *addresses, struct error *err)
{
    const struct transport *transport = contacts->destination->plan.transport;
    struct address_list told;
    char text[DIRECT_TEXT_BYTES];
    if (address_parse_list(&told, addresses, transport->scheme, err) < 0)
        return error_set(err, -ERROR_PROTOCOL, "a broker gave a malformed address");
    if (keep_usable(&told, transport, addresses, err) < 0)
        return error_code(err);
    unsigned index = find(contacts, &told);
    bool is_new = index == contacts->count;
    /* Rails that the user has chosen stay as they are. */
    if (!is_new && contacts->brokers[index].addresses == NULL && !contacts->brokers[index].is_seed)
        return (int)index;
    char *copy = strdup(address_format_list(text, sizeof(text), &told));
    if (copy == NULL)
        return error_no_memory(err);
    index = is_new ? find_room(contacts) : index;
    struct contact *broker = &contacts->brokers[index];
    contacts->count += index == contacts->count;
    free(broker->addresses);
    if (is_new)
        *broker = (struct contact){ 0 };
    broker->addresses = copy;
    broker->is_seed = false;
    return (int)index;
}

void contacts_learn_all(struct contacts *contacts, const char *brokers)
{
    char addresses[DIRECT_TEXT_BYTES];
    struct error ignored;
    while (take_broker(&brokers, addresses))
        (void)contacts_learn(contacts, addresses, &ignored);
}

void contacts_init(struct contacts *contacts, const struct destination *destination)
{
    char addresses[DIRECT_TEXT_BYTES];
    *contacts =
        (struct contacts){ destination, { { .is_seed = destination->is_seed } }, .count = 1 };
    for (const char *list = destination->others; take_broker(&list, addresses);) {
        contacts->brokers[contacts->count] = (struct contact){ strdup(addresses), .is_seed = true };
        contacts->count += contacts->brokers[contacts->count].addresses != NULL;
    }
    contacts_learn_all(contacts, destination->told);
    const char *told = destination->told;
    struct address_list first;
    if (take_broker(&told, addresses) &&
        address_parse_list(&first, addresses, "", &(struct error){ 0 }) == 0)
        contacts->current = find(contacts, &first) % contacts->count;
}

void contacts_destroy(struct contacts *contacts)
{
    for (unsigned i = 0; i < contacts->count; i++)
        free(contacts->brokers[i].addresses);
    free(contacts->way);
}

int contacts_ask(struct contacts *contacts, const struct destination **way, struct error *err)
{
    struct contact *broker = contacts_current(contacts);
    broker->is_asked = true;
    broker->turn = ++contacts->turns;
    *way = contacts->destination;
    if (broker->addresses == NULL)
        return 0;
    if (contacts->way == NULL && (contacts->way = malloc(sizeof(*contacts->way))) == NULL)
        return error_no_memory(err);
    if (destination_make_other(contacts->way, contacts->destination, broker->addresses, err) < 0)
        return error_code(err);
    *way = contacts->way;
    return 0;
}

/* A seed's name may stand for the very broker that has just been lost. */
static bool goes_before(const struct contact *one, const struct contact *other)
{
    if (one->is_silent != other->is_silent)
        return other->is_silent;
    return one->turn != other->turn ? one->turn < other->turn : other->is_seed && !one->is_seed;
}

bool contacts_move_on(struct contacts *contacts)
{
    const struct contact *best = NULL;
    for (const struct contact *at = contacts->brokers; at < contacts->brokers + contacts->count;
         at++)
        if (!at->is_asked && (best == NULL || goes_before(at, best)))
            best = at;
    if (best != NULL)
        contacts->current = (unsigned)(best - contacts->brokers);
    return best != NULL;
}

void contacts_begin_round(struct contacts *contacts)
{
    for (unsigned i = 0; i < contacts->count; i++)
        contacts->brokers[i].is_asked = false;
}

void contacts_note_silence(struct contacts *contacts, uint64_t now_ns)
{
    struct contact *broker = contacts_current(contacts);
    if (!broker->is_silent)
        broker->silent_ns = now_ns;
    broker->is_silent = true;
}
