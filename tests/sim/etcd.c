#include "sim/etcd.h"

#include "daemon/allocate.h"

#define LATENCY_NS (600 * MICROSECOND)
#define CALL_TIMEOUT_NS (3 * SECOND)
#define RECONNECT_NS (300 * MILLISECOND)

struct sim_authority {
    struct authority authority;
    struct list node;
    struct sim_etcd *etcd;
    struct sim_node *broker;
    struct authority_watcher *watcher; /* NULL before the watch, and once it is stopped */
    bool is_stopped;

    bool is_busy; /* the watch has an event, and takes one step at a time */
    bool has_listed;
    bool is_lost;
    bool is_broken;                /* by a restart of etcd, which the watcher is yet to hear of */
    const struct sim_change *seen; /* the last that was sent */
};

/* It lasts until its call has ended and it has got to etcd, in either order. */
struct sim_request {
    struct list node;
    struct sim_authority *client;
    struct authority_call *call; /* NULL once that has ended */
    struct timer end;
    bool is_on_its_way;
    bool is_swap;
    char key[AUTHORITY_KEY_BYTES];
    char *value;
    uint64_t revision;
};

static struct sim *sim_of(const struct sim_etcd *etcd)
{
    return etcd->node.sim;
}

static char *copy_text(const char *text)
{
    return text != NULL ? require_memory(strdup(text)) : NULL;
}

static bool has_trouble(const struct sim_etcd *etcd)
{
    return etcd->trouble_one_in != 0 && sim_random(sim_of(etcd), etcd->trouble_one_in) == 0;
}

static uint64_t pick_lateness(const struct sim_etcd *etcd)
{
    static const uint64_t longest[] = { 5 * MILLISECOND, 200 * MILLISECOND, 2 * SECOND,
                                        15 * SECOND };
    struct sim *sim = sim_of(etcd);
    return has_trouble(etcd) ? sim_random(sim, longest[sim_random(sim, COUNT_OF(longest))]) : 0;
}

static const struct sim_change *find_change(const struct sim_change *newest, const char *key)
{
    while (newest != NULL && strcmp(newest->key, key) != 0)
        newest = newest->previous;
    return newest;
}

static struct authority_entry entry_of(const struct sim_change *change)
{
    if (change == NULL)
        return (struct authority_entry){ 0 };
    return (struct authority_entry){ change->key, change->value,
                                     change->value != NULL ? change->revision : 0 };
}

const char *sim_etcd_get(const struct sim *sim, const char *key)
{
    return entry_of(find_change(sim->etcd->newest, key)).value;
}

void sim_etcd_put(struct sim *sim, const char *key, const char *value)
{
    struct sim_etcd *etcd = sim->etcd;
    struct sim_change *change = allocate(1, sizeof(*change));
    change->previous = etcd->newest;
    text_format(change->key, sizeof(change->key), "%s", key);
    change->value = copy_text(value);
    change->revision = ++etcd->revision;
    list_append(&etcd->changes, &change->node);
    etcd->newest = change;
    etcd->on_change(sim, key, value, false);
    sim_etcd_wake_watches(sim);
}

static void reap(struct sim_request *request)
{
    if (request->call != NULL || request->is_on_its_way)
        return;
    list_remove(&request->node);
    free(request->value);
    free(request);
}

static void end_call(struct timer *timer)
{
    struct sim_request *request = OWNER_OF(timer, struct sim_request, end);
    struct authority_call *call = request->call;
    request->call = NULL;
    reap(request);
    call->job.done(&call->job);
}

/* Unless its time is up first. */
static bool end_soon(struct sim_request *request, uint64_t lateness_ns)
{
    struct sim *sim = sim_of(request->client->etcd);
    uint64_t due_ns = sim->now_ns + 1 + sim_random(sim, LATENCY_NS) + lateness_ns;
    if (request->call == NULL || due_ns >= request->end.due_ns)
        return false;
    timer_set(request->call->core, &request->end, due_ns);
    return true;
}

static void fail_soon(struct sim_request *request, const char *why)
{
    if (request->call != NULL && request->call->error.code != 0 && end_soon(request, 0))
        error_format(&request->call->error, -ERROR_AWAY, "%s", why);
}

static void carry_out(struct sim_etcd *etcd, struct sim_request *request)
{
    bool swaps = request->is_swap &&
                 entry_of(find_change(etcd->newest, request->key)).revision == request->revision;
    etcd->swap_count += swaps;
    if (swaps)
        sim_etcd_put(sim_of(etcd), request->key, request->value);
    if (has_trouble(etcd) || (request->is_swap && etcd->loses_answers)) {
        fail_soon(request, "etcd has closed the connection");
    } else if (!request->client->is_stopped && end_soon(request, pick_lateness(etcd))) {
        const struct authority_entry found = entry_of(find_change(etcd->newest, request->key));
        request->call->error.code = 0;
        request->call->has_swapped = swaps;
        request->call->found = copy_text(found.value);
        request->call->found_revision = found.revision;
    }
}

static void on_request(struct sim_event *event)
{
    struct sim_request *request = event->subject;
    struct sim_etcd *etcd = request->client->etcd;
    request->is_on_its_way = false;
    if (etcd->state == ETCD_DOWN)
        fail_soon(request, "etcd refuses the connection");
    else if (!has_trouble(etcd))
        carry_out(etcd, request);
    reap(request);
}

static void send_request(struct sim_etcd *etcd, struct sim_request *request)
{
    struct sim_event *event =
        sim_schedule(&etcd->core, HOLD_NOTHING, LATENCY_NS, on_request, request, 0);
    event->due_ns += pick_lateness(etcd) + (request->is_swap ? etcd->swap_delay_ns : 0);
    event->origin = request->client->broker->place;
    request->is_on_its_way = true;
    etcd->request_count++;
    if (has_trouble(etcd))
        fail_soon(request, "etcd has changed its leader");
}

static void submit(struct authority *authority, struct authority_call *call)
{
    struct sim_authority *client = OWNER_OF(authority, struct sim_authority, authority);
    struct sim_request *request = allocate(1, sizeof(*request));
    request->client = client;
    request->call = call;
    request->is_swap = call->verb == AUTHORITY_SWAP;
    memcpy(request->key, call->key, sizeof(request->key));
    request->value = request->is_swap ? copy_text(call->value) : NULL;
    request->revision = call->revision;
    list_append(&client->etcd->requests, &request->node);
    error_format(&call->error, -ERROR_AWAY, "etcd has not answered in time");
    call->has_swapped = false;
    call->found = NULL;
    call->found_revision = 0;
    timer_init(&request->end, end_call);
    timer_set(call->core, &request->end, core_now(call->core) + CALL_TIMEOUT_NS);
    if (client->is_stopped || client->broker->is_dead)
        fail_soon(request, "the broker is stopping");
    else
        send_request(client->etcd, request);
}

static void wake_watch(struct sim_authority *client);

static bool is_watching(const struct sim_authority *client)
{
    return client->watcher != NULL && !client->broker->is_dead;
}

static bool can_reach(const struct sim_authority *client)
{
    return client->etcd->state == ETCD_UP && !sim_is_cut_off(client->broker, PLACE_ETCD);
}

/* News is what etcd held when it was sent, however late it arrives. */
static void on_news(struct sim_event *event)
{
    struct sim_authority *client = event->subject;
    struct authority_entry *entries = allocate(1, event->bytes + 1);
    size_t count = event->bytes / sizeof(*entries);
    bool is_listing = event->detail != NULL;
    memcpy(entries, event->data, event->bytes);
    if (is_watching(client))
        (is_listing ? client->watcher->on_listed : client->watcher->on_changed)(client->watcher,
                                                                                entries, count);
    free(entries);
    client->is_busy = false;
    wake_watch(client);
}

static struct sim_event *send_news(struct sim_authority *client,
                                   const struct authority_entry *entries, size_t count)
{
    struct sim_event *event = sim_schedule(client->broker->cores, HOLD_NOTHING, LATENCY_NS, on_news,
                                           client, count * sizeof(*entries));
    memcpy(event->data, entries, event->bytes);
    event->due_ns += pick_lateness(client->etcd);
    client->is_busy = true;
    return event;
}

static size_t count_since(const struct sim_change *newest, const struct sim_change *seen)
{
    size_t count = 0;
    for (; newest != seen; newest = newest->previous)
        count++;
    return count;
}

static void send_listing(struct sim_authority *client)
{
    const struct sim_change *newest = client->seen = client->etcd->newest;
    struct authority_entry *entries = allocate(count_since(newest, NULL) + 1, sizeof(*entries));
    size_t count = 0;
    for (const struct sim_change *change = newest; change != NULL; change = change->previous)
        if (change->value != NULL && find_change(newest, change->key) == change)
            entries[count++] = entry_of(change);
    client->has_listed = true;
    client->is_lost = false;
    client->etcd->listing_count++;
    send_news(client, entries, count)->detail = client;
    free(entries);
}

/* The oldest few of those that it has not seen. */
static void send_changes(struct sim_authority *client)
{
    const struct sim_change *change = client->etcd->newest;
    size_t unseen = count_since(change, client->seen);
    size_t count = 1 + sim_random(sim_of(client->etcd), unseen);
    struct authority_entry *entries = allocate(count, sizeof(*entries));
    for (; unseen > count; unseen--)
        change = change->previous;
    client->seen = change;
    for (size_t i = count; i-- > 0; change = change->previous)
        entries[i] = entry_of(change);
    send_news(client, entries, count);
    free(entries);
}

static void lose_watch(struct sim_authority *client)
{
    static const struct error why = { -ERROR_AWAY, "etcd does not answer" };
    client->is_lost = true;
    client->has_listed = client->is_broken = false;
    client->watcher->on_lost(client->watcher, &why);
    wake_watch(client);
}

static bool has_news(const struct sim_authority *client)
{
    return can_reach(client) && (!client->has_listed || client->seen != client->etcd->newest);
}

static bool is_yet_to_be_lost(const struct sim_authority *client)
{
    return !client->is_lost && (client->is_broken || !can_reach(client));
}

static uint64_t held_until_ns(const struct sim_authority *client)
{
    return client->etcd
        ->watch_held_until_ns[client->broker->server - sim_of(client->etcd)->servers];
}

static void step_watch(struct sim_event *event)
{
    struct sim_authority *client = event->subject;
    client->is_busy = false;
    if (!is_watching(client))
        return;
    if (is_yet_to_be_lost(client))
        lose_watch(client);
    else if (!has_news(client) || held_until_ns(client) > event->at->sim->now_ns)
        wake_watch(client);
    else if (!client->has_listed || has_trouble(client->etcd))
        send_listing(client);
    else
        send_changes(client);
}

/* Silence takes a while to notice, and a hold is looked at again in case the story has ended it. */
static void wake_watch(struct sim_authority *client)
{
    if (client->is_busy || !is_watching(client) || !(has_news(client) || is_yet_to_be_lost(client)))
        return;
    bool is_silent = is_yet_to_be_lost(client) && !client->is_broken;
    bool rests = client->is_lost || held_until_ns(client) > sim_of(client->etcd)->now_ns;
    sim_schedule(client->broker->cores, HOLD_NOTHING,
                 is_silent ? CALL_TIMEOUT_NS
                 : rests   ? RECONNECT_NS
                           : LATENCY_NS,
                 step_watch, client, 0);
    client->is_busy = true;
}

void sim_etcd_wake_watches(struct sim *sim)
{
    if (sim->etcd != NULL)
        LIST_EACH(client, &sim->etcd->clients, struct sim_authority, node)
            wake_watch(client);
}

static void watch(struct authority *authority, struct authority_watcher *watcher)
{
    struct sim_authority *client = OWNER_OF(authority, struct sim_authority, authority);
    assert_true(client->watcher == NULL && !client->is_stopped);
    client->watcher = watcher;
    client->is_broken = client->etcd->state == ETCD_DOWN;
    wake_watch(client);
}

static void stop(struct authority *authority)
{
    struct sim_authority *client = OWNER_OF(authority, struct sim_authority, authority);
    client->is_stopped = true;
    client->watcher = NULL;
    sim_cancel(sim_of(client->etcd), client);
    LIST_EACH(request, &client->etcd->requests, struct sim_request, node)
        if (request->client == client)
            fail_soon(request, "the broker is stopping");
}

struct authority *sim_etcd_connect(struct sim_node *broker)
{
    static const struct authority_ops ops = { .submit = submit, .watch = watch, .stop = stop };
    struct sim_authority *client = broker->authority = allocate(1, sizeof(*client));
    client->authority.ops = &ops;
    client->etcd = broker->sim->etcd;
    client->broker = broker;
    list_append(&client->etcd->clients, &client->node);
    return &client->authority;
}

static void break_watches(struct sim_etcd *etcd)
{
    LIST_EACH(client, &etcd->clients, struct sim_authority, node)
        client->is_broken = !client->is_lost;
}

void sim_etcd_set_state(struct sim *sim, enum etcd_state state)
{
    static const char *const names[] = { "up", "down", "silent" };
    sim_note(sim, "etcd is %s", names[state]);
    sim->etcd->state = state;
    sim->etcd->node.holds = state == ETCD_SILENT ? HOLD_ALL : HOLD_NOTHING;
    if (state == ETCD_DOWN)
        break_watches(sim->etcd);
    sim_etcd_wake_watches(sim);
}

void sim_etcd_compact(struct sim *sim)
{
    LIST_EACH(client, &sim->etcd->clients, struct sim_authority, node)
        client->has_listed &= client->seen == sim->etcd->newest;
}

static void drop_requests(struct sim_etcd *etcd)
{
    LIST_EACH(request, &etcd->requests, struct sim_request, node) {
        sim_cancel(sim_of(etcd), request);
        request->is_on_its_way = false;
        fail_soon(request, "etcd has closed the connection");
        reap(request);
    }
}

const struct sim_change *sim_etcd_back_up(const struct sim *sim)
{
    return sim->etcd->newest;
}

void sim_etcd_restore(struct sim *sim, const struct sim_change *backup, bool bumps_revision)
{
    struct sim_etcd *etcd = sim->etcd;
    const struct sim_change *undone = etcd->newest;
    sim_note(sim, "etcd is restored from a backup");
    etcd->newest = backup;
    if (!bumps_revision)
        etcd->revision = backup != NULL ? backup->revision : 0;
    LIST_EACH(change, &etcd->changes, struct sim_change, node) {
        const struct sim_change *kept = find_change(backup, change->key);
        const struct sim_change *lost = find_change(undone, change->key);
        if (kept != lost && change == (lost != NULL ? lost : kept))
            etcd->on_change(sim, change->key, entry_of(kept).value, true);
    }
    drop_requests(etcd);
    break_watches(etcd);
    sim_etcd_wake_watches(sim);
}

void sim_etcd_create(struct sim *sim)
{
    struct sim_etcd *etcd = sim->etcd = allocate(1, sizeof(*etcd));
    etcd->node.sim = sim;
    etcd->node.place = PLACE_ETCD;
    etcd->core.node = &etcd->node;
    list_init(&etcd->changes);
    list_init(&etcd->requests);
    list_init(&etcd->clients);
}

void sim_etcd_shut_down(struct sim *sim)
{
    drop_requests(sim->etcd);
    assert_true(list_is_empty(&sim->etcd->requests));
}

void sim_etcd_destroy(struct sim *sim)
{
    LIST_EACH(change, &sim->etcd->changes, struct sim_change, node) {
        free(change->value);
        free(change);
    }
    LIST_EACH(client, &sim->etcd->clients, struct sim_authority, node)
        free(client);
    free(sim->etcd);
}
