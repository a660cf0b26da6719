#include "weir/crew/crew.h"

#include <stdlib.h>
#include <string.h>

#include "weir/control/interrupt.h"
#include "weir/control/secure.h"

struct member *crew_add(struct crew *crew, const char *name)
{
    crew->members = reallocate(crew->members, crew->count + 1, sizeof(*crew->members));
    struct member *member = &crew->members[crew->count++];
    *member = (struct member){ .agent.control.fd = -1 };
    control_close(&member->agent.control);
    text_format(member->name, sizeof(member->name), "%s", name);
    return member;
}

void crew_dismiss(struct crew *crew)
{
    for (size_t i = crew->count; i-- > 0;) {
        struct member *member = &crew->members[i];
        if (member->agent.pid == 0)
            control_send(&member->agent.control, json_pack("{ss}", "op", "leave"));
        agent_dismiss(&member->agent);
        json_decref(member->hello);
        json_decref(member->request);
        json_decref(member->reply);
    }
    free(crew->members);
    secure_destroy(crew->context);
    *crew = (struct crew){ 0 };
}

int crew_blame(const struct crew *crew, const struct member *member, struct error *err)
{
    return crew->is_cluster ? error_prefix(err, "%s", member->name) : error_code(err);
}

json_t *crew_make_hello(const struct crew *crew)
{
    return json_pack("{ss si so}", "op", "hello", "protocol", CONTROL_PROTOCOL, "interfaces",
                     json_string_nocheck(crew->interfaces));
}

/* A loopback address is the coordinator's host, which the others know as their peer. */
static void find_addresses(struct crew *crew)
{
    struct address own = { .host = "127.0.0.1" };
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        const struct address peer = secure_end(&member->agent.control, false);
        if (member->agent.pid != 0 || address_is_loopback(&peer))
            continue;
        own = secure_end(&member->agent.control, true);
        memcpy(member->host, peer.host, sizeof(peer.host));
    }
    for (struct member *member = crew->members; member < crew->members + crew->count; member++)
        if (member->host[0] == '\0')
            memcpy(member->host, own.host, sizeof(own.host));
}

int crew_introduce(struct crew *crew, struct error *err)
{
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        const char *version = json_find_text(member->hello, "host.weir");
        uint64_t protocol = json_find_count(member->hello, "protocol");
        member->agent.control.patience_ns = CONTROL_PATIENCE_NS;
        if (protocol != CONTROL_PROTOCOL || strcmp(version, WEIR_VERSION) != 0)
            return error_set(err, -EPROTO,
                             "%s has Weir %.40s with control protocol %" PRIu64 ", and this is "
                             "%s with %d; install one release everywhere",
                             member->name, version, protocol, WEIR_VERSION, CONTROL_PROTOCOL);
    }
    find_addresses(crew);
    return 0;
}

static void note_loss(struct crew *crew, const struct member *member)
{
    const struct error *why = &member->agent.control.error;
    if (crew->loss.code != 0)
        return;
    if (!crew->is_cluster)
        error_format(&crew->loss, -EPIPE, "lost the agent");
    else if (member->hello != NULL)
        error_format(&crew->loss, why->code, "lost %s: %s", member->name, why->text);
    else if (why->code == -EKEYREJECTED)
        error_format(&crew->loss, why->code,
                     "%s has refused the key, or is no agent (%s); give both the same "
                     "pipeline.key_file",
                     member->name, why->text);
    else
        error_format(&crew->loss, why->code,
                     "cannot reach an agent at %s: %s; start \"weir agent\" there, and let its "
                     "port through the firewall",
                     member->name, why->code == -ETIMEDOUT ? "it does not answer" : why->text);
}

/* Returns how many replies can still come. */
static size_t collect(struct crew *crew)
{
    size_t owed = 0;
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        struct control *control = &member->agent.control;
        json_t *reply = NULL;
        while (member->owed > 0 && (reply = control_receive(control)) != NULL) {
            json_decref(member->reply);
            member->reply = reply;
            member->owed--;
        }
        /* One that has refused us and hung up has said why. */
        if (control_is_broken(control) && json_find(reply, "error") == NULL)
            note_loss(crew, member);
        owed += control_is_broken(control) ? 0 : member->owed;
    }
    return owed;
}

static void exchange(struct crew *crew, bool is_clean_up)
{
    struct control **controls = allocate(crew->count, sizeof(struct control *));
    unsigned interrupts = is_clean_up ? interrupt_count() : 0;
    for (size_t i = 0; i < crew->count; i++) {
        struct member *member = &crew->members[i];
        controls[i] = &member->agent.control;
        json_decref(member->reply);
        member->reply = NULL;
        member->owed += member->request != NULL;
        if (member->request != NULL)
            control_send(controls[i], member->request);
        member->request = NULL;
    }
    while (collect(crew) > 0 && interrupt_count() == interrupts &&
           (is_clean_up || crew->loss.code == 0))
        control_wait(controls, crew->count, NULL, 0, FOREVER);
    free((void *)controls);
}

int crew_ask(struct crew *crew, struct error *err)
{
    exchange(crew, false);
    if (interrupt_count() > 0)
        return error_set(err, -EINTR, "interrupted");
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        if (member->owed > 0 || json_find(member->reply, "error") == NULL)
            continue;
        error_format(err, -EINVAL, "%s", json_find_text(member->reply, "error"));
        return crew_blame(crew, member, err);
    }
    if (crew->loss.code != 0)
        *err = crew->loss;
    return crew->loss.code;
}

static void give_all(struct crew *crew, json_t *request)
{
    for (size_t i = 0; i < crew->count; i++) {
        json_decref(crew->members[i].request);
        crew->members[i].request = json_incref(request);
    }
    json_decref(request);
}

int crew_ask_all(struct crew *crew, json_t *request, struct error *err)
{
    give_all(crew, request);
    return crew_ask(crew, err);
}

void crew_reset(struct crew *crew)
{
    give_all(crew, json_pack("{ss}", "op", "reset"));
    exchange(crew, true);
}
