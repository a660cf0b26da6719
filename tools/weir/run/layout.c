#include "weir/run/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "daemon/allocate.h"

/* The host of each of a role's places. */
struct role_hosts {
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

static int take_listed(struct role_hosts *role_hosts, enum role role, uint64_t wanted,
                       const struct hosts *hosts, struct error *err)
{
    const char *name = role_defs[role].name;
    for (size_t host = 0; host < hosts->count; host++) {
        for (uint64_t i = 0; i < hosts->items[host].slots[role]; i++) {
            if (role_hosts->count == SENDERS_MAX)
                return error_set(err, -E2BIG, "the hosts file has over %d %ss; use fewer",
                                 SENDERS_MAX, name);
            role_hosts->hosts[role_hosts->count++] = host;
        }
    }
    if (role_hosts->count == 0)
        return error_set(err, -EINVAL, "the hosts file has no %s; write that after a host", name);
    if (wanted != 0 && wanted != role_hosts->count)
        return error_set(err, -EINVAL,
                         "the hosts file has %zu %ss, and --%ss %" PRIu64 "; leave the flag out",
                         role_hosts->count, name, name, wanted);
    return 0;
}

/* Roles keep to hosts of their own where there are three. Of two, the broker has one to itself. */
static void assign_round_robin(struct role_hosts role_hosts[ROLE_COUNT], size_t host_count,
                               bool has_replicas)
{
    size_t shares[ROLE_COUNT] = { 1, 1, 1 };
    for (size_t dealt = ROLE_COUNT; dealt < host_count; dealt++) {
        enum role most = ROLE_SENDER;
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (role_hosts[role].count * shares[most] > role_hosts[most].count * shares[role])
                most = role;
        shares[most] += role_hosts[most].count > shares[most];
    }
    size_t first = 0;
    for (enum role role = 0; role < ROLE_COUNT; first += shares[role++]) {
        /* Replicas would sooner share a host with a client than with one another. */
        size_t share = role == ROLE_BROKER && has_replicas ? host_count : shares[role];
        for (size_t i = 0; i < role_hosts[role].count; i++)
            role_hosts[role].hosts[i] = (first + i % share) % host_count;
    }
}

/* With replicas the load must not depend on how many brokers there are, or no sweep could price
 * them. */
static size_t usual_senders(const struct role_hosts role_hosts[ROLE_COUNT],
                            const struct layout_options *wanted, size_t replicas, size_t host_count)
{
    size_t brokers = role_hosts[ROLE_BROKER].count;
    size_t others = brokers + role_hosts[ROLE_RECEIVER].count;
    if (wanted->sender_ids != NULL)
        return min_u64(count_ids(wanted->sender_ids), SENDERS_MAX);
    return replicas > 0 ? 1 : max_u64(host_count - min_u64(host_count, others), brokers);
}

static int find_role_hosts(struct role_hosts role_hosts[ROLE_COUNT],
                           const struct layout_options *wanted, size_t replicas,
                           const struct hosts *hosts, struct error *err)
{
    uint64_t listed = 0;
    for (size_t i = 0; i < hosts->count * ROLE_COUNT; i++)
        listed += hosts->items[i / ROLE_COUNT].slots[i % ROLE_COUNT];
    for (enum role role = 0; listed > 0 && role < ROLE_COUNT; role++)
        if (take_listed(&role_hosts[role], role, wanted->counts[role], hosts, err) < 0)
            return error_code(err);
    if (listed > 0)
        return 0;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        role_hosts[role].count = max_u64(wanted->counts[role], 1);
    if (wanted->counts[ROLE_BROKER] == 0)
        role_hosts[ROLE_BROKER].count = max_u64(replicas, 1);
    if (wanted->counts[ROLE_SENDER] == 0)
        role_hosts[ROLE_SENDER].count = usual_senders(role_hosts, wanted, replicas, hosts->count);
    assign_round_robin(role_hosts, hosts->count, replicas > 0);
    return 0;
}

static int name_senders(struct layout *layout, const struct layout_options *wanted,
                        struct error *err)
{
    const char *ids = wanted->sender_ids;
    const char *template =
        wanted->path_template != NULL ? wanted->path_template : "sender-" ID_MARK;
    bool is_named = layout->streams > 1 || ids != NULL || wanted->path_template != NULL;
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

static int check_replicas(const struct layout *layout, struct error *err)
{
    if (layout->brokers >= layout->replicas)
        return 0;
    return error_set(err, -EINVAL,
                     "cluster.replicas is %zu, and the run has %zu broker%s; give it as many, in "
                     "--brokers or the hosts file",
                     layout->replicas, layout->brokers, plural(layout->brokers));
}

static int fill(struct layout *layout, const struct role_hosts role_hosts[ROLE_COUNT],
                struct error *err)
{
    size_t streams = layout->streams = role_hosts[ROLE_SENDER].count;
    size_t receivers = role_hosts[ROLE_RECEIVER].count;
    layout->brokers = role_hosts[ROLE_BROKER].count;
    layout->copies = divide_up(receivers, streams);
    if (check_replicas(layout, err) < 0)
        return error_code(err);
    if (layout->brokers > streams && layout->replicas == 0)
        return error_set(err, -EINVAL, "%zu brokers are more than the %zu streams; add senders",
                         layout->brokers, streams);
    if (receivers > streams && (receivers % streams != 0 || layout->copies > RECEIVERS_MAX))
        return error_set(err, -EINVAL,
                         "%zu receivers cannot take %zu streams evenly; give at most as many as "
                         "senders, or up to %d times that",
                         receivers, streams, RECEIVERS_MAX);
    layout->count = layout->brokers + streams * layout->copies + streams;
    struct instance *instance = layout->instances = allocate(layout->count, sizeof(*instance));
    for (size_t i = 0; i < layout->brokers; i++)
        *instance++ =
            (struct instance){ ROLE_BROKER, role_hosts[ROLE_BROKER].hosts[i], i % streams, 0 };
    for (size_t i = 0; i < streams * layout->copies; i++)
        *instance++ =
            (struct instance){ ROLE_RECEIVER, role_hosts[ROLE_RECEIVER].hosts[i % receivers],
                               i % streams, i / streams };
    for (size_t i = 0; i < streams; i++)
        *instance++ = (struct instance){ ROLE_SENDER, role_hosts[ROLE_SENDER].hosts[i], i, 0 };
    return 0;
}

int layout_make(struct layout *layout, const struct layout_options *wanted, size_t replicas,
                const struct hosts *hosts, struct error *err)
{
    struct role_hosts *role_hosts = allocate(ROLE_COUNT, sizeof(*role_hosts));
    *layout = (struct layout){ .replicas = replicas };
    bool has_failed = find_role_hosts(role_hosts, wanted, replicas, hosts, err) < 0 ||
                      fill(layout, role_hosts, err) < 0 || name_senders(layout, wanted, err) < 0;
    free(role_hosts);
    return has_failed ? error_code(err) : 0;
}

/* Unless the hosts file names them, they start on the second host, as in a run of streams. */
static int find_mix_brokers(struct role_hosts *brokers, uint64_t wanted, size_t replicas,
                            const struct hosts *hosts, struct error *err)
{
    for (size_t host = 0; host < hosts->count; host++)
        if (hosts->items[host].slots[ROLE_BROKER] > 0)
            return take_listed(brokers, ROLE_BROKER, wanted, hosts, err);
    ASSERT(hosts->count > 0);
    brokers->count = wanted > 0 ? wanted : max_u64(replicas, 1);
    for (size_t i = 0; i < brokers->count; i++)
        brokers->hosts[i] = (i + 1) % hosts->count;
    return 0;
}

static int fill_for_mix(struct layout *layout, const struct role_hosts *brokers,
                        const struct hosts *hosts, struct error *err)
{
    layout->count = layout->brokers = brokers->count;
    layout->instances = allocate(brokers->count + hosts->count, sizeof(*layout->instances));
    for (size_t i = 0; i < brokers->count; i++)
        layout->instances[i] = (struct instance){ ROLE_BROKER, brokers->hosts[i], 0, 0 };
    for (size_t host = 0; host < hosts->count; host++) {
        const uint64_t *slots = hosts->items[host].slots;
        if (slots[ROLE_BROKER] == 0 || slots[ROLE_SENDER] + slots[ROLE_RECEIVER] > 0)
            layout->instances[layout->count++] =
                (struct instance){ ROLE_SENDER, host, layout->streams++, 0 };
    }
    if (layout->streams == 0)
        return error_set(err, -EINVAL,
                         "the hosts file has only brokers; write sender after a host");
    if (layout->brokers > layout->streams && layout->replicas == 0)
        return error_set(
            err, -EINVAL,
            "each host of a mix uses one broker, so %zu are too many; give at most %zu",
            layout->brokers, layout->streams);
    return check_replicas(layout, err);
}

int layout_make_for_mix(struct layout *layout, const struct layout_options *wanted,
                        bool has_brokers, size_t replicas, const struct hosts *hosts,
                        struct error *err)
{
    struct role_hosts *brokers = allocate(1, sizeof(*brokers));
    *layout = (struct layout){ .replicas = has_brokers ? replicas : 0 };
    bool has_failed = (has_brokers && find_mix_brokers(brokers, wanted->counts[ROLE_BROKER],
                                                       replicas, hosts, err) < 0) ||
                      fill_for_mix(layout, brokers, hosts, err) < 0;
    free(brokers);
    return has_failed ? error_code(err) : 0;
}

void layout_destroy(struct layout *layout)
{
    free(layout->instances);
    free(layout->names);
}
