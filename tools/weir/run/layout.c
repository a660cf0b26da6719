#include "weir/run/layout.h"

#include <stdlib.h>
#include <string.h>

/* The host of each of a role's places. */
struct places {
    size_t count;
    size_t hosts[SENDERS_MAX];
};

bool layout_put_id(char *out, size_t size, const char *text, const char *id)
{
    bool has_mark = strstr(text, ID_MARK) != NULL;
    out[0] = '\0';
    for (const char *mark = NULL; (mark = strstr(text, ID_MARK)) != NULL;
         text = mark + strlen(ID_MARK))
        text_append(out, size, "%.*s%s", (int)(mark - text), text, id);
    text_append(out, size, "%s", text);
    return has_mark;
}

static size_t count_ids(const char *ids)
{
    size_t count = ids != NULL;
    for (; ids != NULL && *ids != '\0'; ids++)
        count += *ids == ',';
    return count;
}

static int take_listed(struct places *places, enum role role, uint64_t wanted,
                       const struct crew *crew, struct error *err)
{
    const char *name = role_defs[role].name;
    for (size_t host = 0; host < crew->count; host++) {
        for (uint64_t i = 0; i < crew->members[host].slots[role]; i++) {
            if (places->count == SENDERS_MAX)
                return error_set(err, -E2BIG, "the hosts file has over %d %ss; use fewer",
                                 SENDERS_MAX, name);
            places->hosts[places->count++] = host;
        }
    }
    if (places->count == 0)
        return error_set(err, -EINVAL, "the hosts file has no %s; write that after a host", name);
    if (wanted != 0 && wanted != places->count)
        return error_set(err, -EINVAL,
                         "the hosts file has %zu %ss, and --%ss %" PRIu64 "; leave the flag out",
                         places->count, name, name, wanted);
    return 0;
}

/* Roles keep to hosts of their own where there are three. Of two, the broker has one to itself. */
static void deal(struct places places[ROLE_COUNT], size_t host_count)
{
    size_t shares[ROLE_COUNT] = { 1, 1, 1 };
    for (size_t dealt = ROLE_COUNT; dealt < host_count; dealt++) {
        enum role most = ROLE_SENDER;
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (places[role].count * shares[most] > places[most].count * shares[role])
                most = role;
        shares[most] += places[most].count > shares[most];
    }
    size_t first = 0;
    for (enum role role = 0; role < ROLE_COUNT; first += shares[role++])
        for (size_t i = 0; i < places[role].count; i++)
            places[role].hosts[i] = (first + i % shares[role]) % host_count;
}

static int find_places(struct places places[ROLE_COUNT], const struct layout_wish *wish,
                       const struct crew *crew, struct error *err)
{
    uint64_t listed = 0;
    for (size_t i = 0; i < crew->count * ROLE_COUNT; i++)
        listed += crew->members[i / ROLE_COUNT].slots[i % ROLE_COUNT];
    for (enum role role = 0; listed > 0 && role < ROLE_COUNT; role++)
        if (take_listed(&places[role], role, wish->counts[role], crew, err) < 0)
            return error_code(err);
    if (listed > 0)
        return 0;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        places[role].count = max_u64(wish->counts[role], 1);
    size_t others = places[ROLE_BROKER].count + places[ROLE_RECEIVER].count;
    if (wish->counts[ROLE_SENDER] == 0)
        places[ROLE_SENDER].count =
            wish->sender_ids != NULL
                ? min_u64(count_ids(wish->sender_ids), SENDERS_MAX)
                : max_u64(crew->count - min_u64(crew->count, others), places[ROLE_BROKER].count);
    deal(places, crew->count);
    return 0;
}

static int name_senders(struct layout *layout, const struct layout_wish *wish, struct error *err)
{
    const char *ids = wish->sender_ids;
    const char *template = wish->path_template != NULL ? wish->path_template : "sender-" ID_MARK;
    bool is_named = layout->streams > 1 || ids != NULL || wish->path_template != NULL;
    if (ids != NULL && count_ids(ids) != layout->streams)
        return error_set(err, -EINVAL,
                         "--sender-ids has %zu, and there are %zu senders; give one each",
                         count_ids(ids), layout->streams);
    layout->names = allocate(layout->streams, sizeof(*layout->names));
    for (size_t i = 0; i < layout->streams; i++) {
        struct sender_names *names = &layout->names[i];
        char label[4 * NAME_BYTES];
        text_format(names->id, sizeof(names->id), "%zu", i);
        if (ids != NULL) {
            ids += strspn(ids, " ");
            text_format(names->id, sizeof(names->id), "%.*s", (int)strcspn(ids, ","), ids);
            ids += strcspn(ids, ",") + (i + 1 < layout->streams);
        }
        layout_put_id(label, sizeof(label), template, names->id);
        if (name_check(names->id, err) < 0 || name_check(label, err) < 0)
            return error_prefix(err, "--sender-ids or --path-template");
        text_format(names->label, sizeof(names->label), "%s", is_named ? label : "");
        for (size_t k = 0; k < i; k++)
            if (strcmp(layout->names[k].label, label) == 0)
                return error_set(err, -EINVAL,
                                 "two senders would be %s; put " ID_MARK " in --path-template, and "
                                 "no id twice in --sender-ids",
                                 label);
    }
    return 0;
}

static int fill(struct layout *layout, const struct places places[ROLE_COUNT], struct error *err)
{
    size_t streams = layout->streams = places[ROLE_SENDER].count;
    size_t receivers = places[ROLE_RECEIVER].count;
    layout->brokers = places[ROLE_BROKER].count;
    layout->copies = divide_up(receivers, streams);
    if (layout->brokers > streams)
        return error_set(err, -EINVAL, "%zu brokers are more than the %zu streams; add senders",
                         layout->brokers, streams);
    if (receivers > streams && (receivers % streams != 0 || layout->copies > RECEIVERS_MAX))
        return error_set(err, -EINVAL,
                         "%zu receivers cannot take %zu streams evenly; give at most as many as "
                         "senders, or up to %d times that",
                         receivers, streams, RECEIVERS_MAX);
    layout->count = layout->brokers + streams * layout->copies + streams;
    struct part *part = layout->parts = allocate(layout->count, sizeof(*part));
    for (size_t i = 0; i < layout->brokers; i++)
        *part++ = (struct part){ ROLE_BROKER, places[ROLE_BROKER].hosts[i], i, 0 };
    for (size_t i = 0; i < streams * layout->copies; i++)
        *part++ = (struct part){ ROLE_RECEIVER, places[ROLE_RECEIVER].hosts[i % receivers],
                                 i % streams, i / streams };
    for (size_t i = 0; i < streams; i++)
        *part++ = (struct part){ ROLE_SENDER, places[ROLE_SENDER].hosts[i], i, 0 };
    return 0;
}

int layout_make(struct layout *layout, const struct layout_wish *wish, const struct crew *crew,
                struct error *err)
{
    struct places *places = allocate(ROLE_COUNT, sizeof(*places));
    *layout = (struct layout){ 0 };
    bool has_failed = find_places(places, wish, crew, err) < 0 || fill(layout, places, err) < 0 ||
                      name_senders(layout, wish, err) < 0;
    free(places);
    return has_failed ? error_code(err) : 0;
}

void layout_destroy(struct layout *layout)
{
    free(layout->parts);
    free(layout->names);
}
