/* This file keeps the directory's brokers, and chooses among them. */
#include <stdlib.h>

#include "brokerd/cluster/directory_internal.h"
#include "daemon/allocate.h"

struct member *members_find(const struct directory *directory, uint64_t identity)
{
    LIST_EACH(member, &directory->members, struct member, node)
        if (member->entry.identity == identity)
            return member;
    return NULL;
}

struct member *members_find_name(const struct directory *directory, const char *name)
{
    LIST_EACH(member, &directory->members, struct member, node)
        if (member->revision != 0 && strcmp(member->name, name) == 0)
            return member;
    return NULL;
}

void members_take(struct directory *directory, const char *name,
                  const struct authority_entry *entry)
{
    struct broker_entry fresh;
    struct member *former = members_find_name(directory, name);
    if (former != NULL)
        former->revision = 0;
    if (strcmp(name, directory->name) == 0)
        directory->own_revision = entry->revision;
    directory_note_broker_change(directory);
    if (!keys_parse_broker(entry->value, &fresh))
        return;
    struct member *member = members_find(directory, fresh.identity);
    if (member == NULL) {
        member = allocate(1, sizeof(*member));
        list_append(&directory->members, &member->node);
    }
    if (strcmp(member->entry.addresses, fresh.addresses) != 0) {
        member->down_ns = FOREVER;
        member->has_answered = false;
    }
    text_format(member->name, sizeof(member->name), "%s", name);
    member->entry = fresh;
    member->revision = entry->revision;
}

void members_sweep(struct directory *directory)
{
    LIST_EACH(member, &directory->members, struct member, node) {
        if (member->revision == 0 && !member->has_answered) {
            list_remove(&member->node);
            free(member);
        }
    }
}

struct broker_view members_view(const struct directory *directory, uint64_t identity)
{
    const struct member *member = members_find(directory, identity);
    struct broker_view view = { "a broker that is gone", .is_gone = true };
    if (identity == directory->own.identity) {
        view = (struct broker_view){ .is_up = true,
                                     .has_answered = true,
                                     .has_etcd = directory->trouble.code == 0,
                                     .is_draining = member != NULL && member->entry.is_draining };
        memcpy(view.name, directory->name, sizeof(view.name));
    } else if (member != NULL) {
        view = (struct broker_view){ .is_up = member->down_ns == FOREVER,
                                     .has_answered = member->has_answered,
                                     .down_ns = member->down_ns,
                                     .has_etcd = !member->has_answered || member->status.has_etcd,
                                     .is_draining = member->entry.is_draining };
        memcpy(view.name, member->name, sizeof(view.name));
    }
    return view;
}

void directory_each_broker(struct directory *directory,
                           void (*visit)(const struct broker_entry *entry,
                                         const struct broker_view *view, void *context),
                           void *context)
{
    directory_lock(directory);
    struct broker_view view = members_view(directory, directory->own.identity);
    visit(&directory->own, &view, context);
    LIST_EACH(member, &directory->members, struct member, node) {
        view = members_view(directory, member->entry.identity);
        if (member->entry.identity != directory->own.identity)
            visit(&member->entry, &view, context);
    }
    directory_unlock(directory);
}

uint64_t directory_find_informed(struct directory *directory)
{
    uint64_t identity = directory->own.identity;
    directory_lock(directory);
    LIST_EACH(member, &directory->members, struct member, node)
        if (directory->trouble.code != 0 && member->has_answered && member->status.has_etcd)
            identity = member->entry.identity;
    directory_unlock(directory);
    return identity;
}

static struct load *find_load(struct directory *directory, uint64_t identity)
{
    for (size_t i = 0; i < directory->load_count; i++)
        if (directory->loads[i].identity == identity)
            return &directory->loads[i];
    directory->loads = reallocate(directory->loads, directory->load_count + 1, sizeof(struct load));
    directory->loads[directory->load_count] = (struct load){ identity, 0, 0 };
    return &directory->loads[directory->load_count++];
}

void members_count(struct directory *directory, const struct stream_record *record, int step)
{
    for (unsigned i = 0; i < record->count; i++) {
        struct load *load = find_load(directory, record->replicas[i]);
        load->replicas += (unsigned)step;
        load->primaries += i == 0 ? (unsigned)step : 0;
    }
}

int directory_find_broker(struct directory *directory, const char *name, uint64_t *identity,
                          struct error *err)
{
    directory_lock(directory);
    const struct member *member = members_find_name(directory, name);
    *identity = member != NULL ? member->entry.identity : 0;
    directory_unlock(directory);
    if (*identity != 0)
        return 0;
    return error_set(err, -ENOENT, "no broker is called %s; \"weir cluster status\" lists them",
                     name);
}

static bool find_entry(struct directory *directory, uint64_t broker, struct broker_entry *entry)
{
    directory_lock(directory);
    const struct member *member = members_find(directory, broker);
    if (member != NULL)
        *entry = member->entry;
    directory_unlock(directory);
    return member != NULL;
}

bool directory_addresses(struct directory *directory, uint64_t broker, char *text, size_t size)
{
    struct broker_entry entry;
    if (!find_entry(directory, broker, &entry))
        return false;
    text_format(text, size, "%s", entry.addresses);
    return true;
}

void directory_other_addresses(struct directory *directory, unsigned most, char *text, size_t size)
{
    text[0] = '\0';
    directory_lock(directory);
    for (int is_up = 1; is_up >= 0; is_up--) {
        LIST_EACH(member, &directory->members, struct member, node) {
            if (most == 0 || member->entry.identity == directory->own.identity ||
                (member->down_ns == FOREVER) != is_up ||
                strlen(text) + 1 + strlen(member->entry.addresses) >= size)
                continue;
            text_append(text, size, "%s%s", text[0] != '\0' ? " " : "", member->entry.addresses);
            most--;
        }
    }
    directory_unlock(directory);
}

/* The first transport that reaches it, and that this broker listens on too if there is one such. */
static const struct address *choose_scheme(const struct directory *directory,
                                           const struct address_list *listed, bool is_same_host,
                                           const struct transport **out, struct error *err)
{
    const struct address *chosen = NULL;
    error_format(err, -ERROR_AWAY, "it listens only for its own host; give it another address");
    for (const struct address *at = listed->items; at < listed->items + listed->count; at++) {
        const struct transport *transport = NULL;
        char start[SCHEME_BYTES + 4];
        if (directory->first->setup.host->find_transport(at->scheme, &transport, err) < 0 ||
            (transport->is_local && !is_same_host))
            continue;
        text_format(start, sizeof(start), "%s://", at->scheme);
        bool is_shared = strstr(directory->own.addresses, start) != NULL;
        if (!is_shared && directory->setup.encrypts && !transport->encrypts &&
            !transport->is_local) {
            error_format(err, -ERROR_AWAY,
                         "the link to it would not be encrypted; have both brokers listen on tls");
            continue;
        }
        if (chosen == NULL || is_shared) {
            chosen = at;
            *out = transport;
        }
        if (is_shared)
            break;
    }
    return chosen;
}

int directory_plan(struct directory *directory, uint64_t broker, struct rail_plan *plan,
                   struct error *err)
{
    struct broker_entry entry;
    struct address_list listed;
    *plan = (struct rail_plan){ 0 };
    if (!find_entry(directory, broker, &entry))
        return error_set(err, -ERROR_AWAY, "no broker is registered with its log folder");
    if (address_parse_list(&listed, entry.addresses, "", err) < 0)
        return error_code(err);
    const struct address *first = choose_scheme(
        directory, &listed, strcmp(entry.host, directory->own.host) == 0, &plan->transport, err);
    if (first == NULL)
        return error_code(err);
    for (struct address *at = listed.items; at < listed.items + listed.count; at++) {
        if (strcmp(at->scheme, first->scheme) != 0 || plan->remotes.count == RAILS_MAX)
            continue;
        if (address_resolve_numeric(at, err) < 0)
            return error_code(err);
        plan->remotes.items[plan->remotes.count++] = *at;
    }
    return 0;
}

static bool may_take(const struct directory *directory, const struct member *member,
                     const struct stream_record *record)
{
    bool is_self = member->entry.identity == directory->own.identity;
    return member->revision != 0 && !member->entry.is_draining &&
           stream_record_find(record, member->entry.identity) < 0 &&
           (is_self || (member->has_answered && (record->count > 0 || member->status.has_etcd)));
}

/* The lowest is chosen. Its fields, of 20 bits each, are in the order in which they count. */
static uint64_t rank(struct directory *directory, const struct member *member,
                     const struct stream_record *record)
{
    const uint64_t most = (1 << 20) - 1;
    const struct load *load = find_load(directory, member->entry.identity);
    uint64_t replicas = min_u64(load->replicas + member->new_replicas, most);
    uint64_t neighbours = 0;
    if (record->count == 0)
        return min_u64(member->status.senders + member->new_primaries, most) << 40 |
               min_u64(load->primaries, most) << 20 | replicas;
    for (unsigned i = 0; i < record->count; i++) {
        const struct member *replica = members_find(directory, record->replicas[i]);
        neighbours += replica != NULL && replica->down_ns == FOREVER &&
                      !replica->entry.is_draining &&
                      strcmp(replica->entry.host, member->entry.host) == 0;
    }
    return neighbours << 20 | replicas;
}

uint64_t directory_choose(struct directory *directory, const struct stream_record *record,
                          bool is_trial)
{
    struct member *best = NULL;
    uint64_t best_rank = UINT64_MAX;
    directory_lock(directory);
    LIST_EACH(member, &directory->members, struct member, node) {
        uint64_t own_rank =
            may_take(directory, member, record) ? rank(directory, member, record) : UINT64_MAX;
        if (own_rank < best_rank) {
            best = member;
            best_rank = own_rank;
        }
    }
    if (best != NULL && !is_trial) {
        best->new_primaries += record->count == 0;
        best->new_replicas++;
    }
    uint64_t identity = best != NULL ? best->entry.identity : 0;
    directory_unlock(directory);
    return identity;
}
