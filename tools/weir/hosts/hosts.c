#include "weir/hosts/hosts.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/allocate.h"
#include "transport/ofi_loader.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"

struct host *hosts_add(struct hosts *hosts, const char *name)
{
    hosts->items = reallocate(hosts->items, hosts->count + 1, sizeof(*hosts->items));
    struct host *host = &hosts->items[hosts->count++];
    *host = (struct host){ .agent.control.fd = -1 };
    control_close(&host->agent.control);
    text_format(host->name, sizeof(host->name), "%s", name);
    return host;
}

void hosts_shut_down(struct hosts *hosts)
{
    for (size_t i = hosts->count; i-- > 0;) {
        struct host *host = &hosts->items[i];
        if (host->agent.pid == 0)
            control_send(&host->agent.control, json_pack("{ss}", "op", "leave"));
        agent_shut_down(&host->agent);
        json_decref(host->hello);
        json_decref(host->request);
        json_decref(host->reply);
    }
    free(hosts->items);
    secure_destroy(hosts->context);
    *hosts = (struct hosts){ 0 };
}

int hosts_add_context(const struct hosts *hosts, const struct host *host, struct error *err)
{
    return hosts->is_cluster ? error_prefix(err, "%s", host->name) : error_code(err);
}

/* Agents never see the coordinator's environment, and mpirun passes on only what it is told to. */
static json_t *job_keys(void)
{
    json_t *keys = json_object();
    for (const char *const *name = ofi_job_key_variables; *name != NULL; name++)
        if (getenv(*name) != NULL)
            json_object_set_new(keys, *name, json_readable(getenv(*name)));
    return keys;
}

json_t *hosts_make_hello(const struct hosts *hosts)
{
    return json_pack("{ss si so so}", "op", "hello", "protocol", CONTROL_PROTOCOL, "interfaces",
                     json_string_nocheck(hosts->interfaces), "job_keys", job_keys());
}

/* A loopback address is the coordinator's host, which the others know as their peer. */
static void find_addresses(struct hosts *hosts)
{
    struct address own = { .host = "127.0.0.1" };
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        const struct address peer = secure_end(&host->agent.control, false);
        if (host->agent.pid != 0 || address_is_loopback(&peer))
            continue;
        own = secure_end(&host->agent.control, true);
        memcpy(host->address, peer.host, sizeof(peer.host));
    }
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++)
        if (host->address[0] == '\0')
            memcpy(host->address, own.host, sizeof(own.host));
}

int hosts_finish_hello(struct hosts *hosts, struct error *err)
{
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        const char *version = json_find_text(host->hello, "host.weir");
        uint64_t protocol = json_find_count(host->hello, "protocol");
        host->agent.control.timeout_ns = CONTROL_TIMEOUT_NS;
        if (protocol != CONTROL_PROTOCOL || strcmp(version, WEIR_VERSION) != 0)
            return error_set(err, -EPROTO,
                             "%s has Weir %.40s with control protocol %" PRIu64 ", and this is "
                             "%s with %d; install one release everywhere",
                             host->name, version, protocol, WEIR_VERSION, CONTROL_PROTOCOL);
    }
    find_addresses(hosts);
    return 0;
}

static void note_loss(struct hosts *hosts, const struct host *host)
{
    const struct error *why = &host->agent.control.error;
    if (hosts->loss.code != 0)
        return;
    if (!hosts->is_cluster)
        error_format(&hosts->loss, -EPIPE, "lost the agent");
    else if (host->hello != NULL)
        error_format(&hosts->loss, why->code, "lost %s: %s", host->name, why->text);
    else if (why->code == -EKEYREJECTED)
        error_format(&hosts->loss, why->code,
                     "%s has refused the key, or is no agent (%s); give both the same "
                     "pipeline.key_file",
                     host->name, why->text);
    else
        error_format(&hosts->loss, why->code,
                     "cannot reach an agent at %s: %s; start \"weir agent\" there, and let its "
                     "port through the firewall",
                     host->name, why->code == -ETIMEDOUT ? "it does not answer" : why->text);
}

/* Returns how many replies can still come. */
static size_t collect(struct hosts *hosts)
{
    size_t owed = 0;
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        struct control *control = &host->agent.control;
        json_t *reply = NULL;
        while (host->owed > 0 && (reply = control_receive(control)) != NULL) {
            json_decref(host->reply);
            host->reply = reply;
            host->owed--;
        }
        /* One that has refused us and hung up has said why. */
        if (control_is_broken(control) && json_find(reply, "error") == NULL)
            note_loss(hosts, host);
        owed += control_is_broken(control) ? 0 : host->owed;
    }
    return owed;
}

static void exchange(struct hosts *hosts, bool is_clean_up)
{
    struct control **controls = allocate(hosts->count, sizeof(struct control *));
    unsigned interrupts = is_clean_up ? interrupt_count() : 0;
    for (size_t i = 0; i < hosts->count; i++) {
        struct host *host = &hosts->items[i];
        controls[i] = &host->agent.control;
        json_decref(host->reply);
        host->reply = NULL;
        host->owed += host->request != NULL;
        if (host->request != NULL)
            control_send(controls[i], host->request);
        host->request = NULL;
    }
    while (collect(hosts) > 0 && interrupt_count() == interrupts &&
           (is_clean_up || hosts->loss.code == 0))
        control_wait(controls, hosts->count, NULL, 0, FOREVER);
    free((void *)controls);
}

int hosts_ask(struct hosts *hosts, struct error *err)
{
    exchange(hosts, false);
    if (interrupt_count() > 0)
        return error_set(err, -EINTR, "interrupted");
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (host->owed > 0 || json_find(host->reply, "error") == NULL)
            continue;
        error_format(err, -EINVAL, "%s", json_find_text(host->reply, "error"));
        return hosts_add_context(hosts, host, err);
    }
    if (hosts->loss.code != 0)
        *err = hosts->loss;
    return hosts->loss.code;
}

static void give_all(struct hosts *hosts, json_t *request)
{
    for (size_t i = 0; i < hosts->count; i++) {
        json_decref(hosts->items[i].request);
        hosts->items[i].request = json_incref(request);
    }
    json_decref(request);
}

int hosts_ask_all(struct hosts *hosts, json_t *request, struct error *err)
{
    give_all(hosts, request);
    return hosts_ask(hosts, err);
}

void hosts_reset(struct hosts *hosts)
{
    give_all(hosts, json_pack("{ss}", "op", "reset"));
    exchange(hosts, true);
}
