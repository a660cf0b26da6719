#include "daemon/reload.h"

#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "conf/options.h"
#include "daemon/allocate.h"
#include "daemon/service.h"

static void discard(struct conf **conf)
{
    if (*conf != NULL)
        conf_destroy(*conf);
    free(*conf);
    *conf = NULL;
}

static const struct conf *conf_at_start(const struct reload *reload)
{
    return reload->cores->host.conf;
}

/* With no key, peers are admitted by another rule, which links and listeners have relied on. */
static bool keeps_trust(const struct reload *reload)
{
    return (conf_at_start(reload)->pipeline.keyring != NULL) ==
           (reload->fresh->pipeline.keyring != NULL);
}

static bool is_in_group(const struct option_def *option, const char *group)
{
    return strncmp(option->name, group, strlen(group)) == 0;
}

static void report_change(const struct reload *reload, const struct option_def *option)
{
    bool is_text = option->type == OPTION_TEXT || option->type == OPTION_LIST;
    bool applies = option->reloads && (!is_text || keeps_trust(reload));
    struct quantity rooms[2];
    const char *old = option_format(
        option, applies && reload->applied != NULL ? reload->applied : conf_at_start(reload),
        &rooms[0]);
    const char *fresh = option_format(option, reload->fresh, &rooms[1]);
    if (strcmp(old, fresh) == 0)
        return;
    if (applies)
        diag_info("%s changes from \"%.500s\" to \"%.500s\"", option->name, old, fresh);
    else if (is_in_group(option, "broker.") || is_in_group(option, "pipeline.") ||
             (is_in_group(option, "cluster.") && strcmp(option->name, "cluster.brokers") != 0))
        diag_warning("%s needs a restart to change from \"%.500s\" to \"%.500s\"", option->name,
                     old, fresh);
    else
        diag_info("%s needs a restart of the senders or receivers that use it", option->name);
}

static void report_keys(const struct key_set *set, const struct key_set *other, const char *news)
{
    for (const struct key *key = set->keys; key < set->keys + set->count; key++) {
        const struct key *same = key_set_find(other, key);
        if (same == NULL || same->only_reads != key->only_reads)
            diag_info("%s %s from %s", news, key->only_reads ? "read key" : "key", key->name);
    }
}

static void replace_keys(struct keyring *ring, struct keyring *fresh_ring)
{
    const struct key_set old = keyring_keys(ring);
    const struct key_set fresh = keyring_keys(fresh_ring);
    report_keys(&old, &fresh, "withdrawing the old");
    report_keys(&fresh, &old, "accepting a new");
    keyring_replace(ring, &fresh);
}

static void finish(struct reload *reload)
{
    discard(&reload->fresh);
    reload->is_running = false;
    if (reload->is_stopped)
        return;
    service_say_ready();
    if (reload->is_due)
        reload_start(reload);
}

static void apply_on_core(struct errand *errand, struct daemon_core *core)
{
    const struct reload *reload = OWNER_OF(errand, struct reload, errand);
    reload->def->reload(core, reload->applied);
}

static void on_applied(struct errand *errand)
{
    diag_info("reloaded");
    finish(OWNER_OF(errand, struct reload, errand));
}

static void apply(struct reload *reload)
{
    for (size_t i = 0; i < option_count; i++)
        report_change(reload, &options[i]);
    if (keeps_trust(reload) && reload->fresh->pipeline.keyring != NULL)
        replace_keys(conf_at_start(reload)->pipeline.keyring, reload->fresh->pipeline.keyring);
    discard(&reload->applied);
    reload->applied = reload->fresh;
    reload->fresh = NULL;
    reload->errand.run = apply_on_core;
    reload->errand.done = on_applied;
    errand_start(&reload->errand, reload->cores);
}

static void read_sources(struct job *job)
{
    struct reload *reload = OWNER_OF(job, struct reload, reading);
    struct error err;
    reload->error.code = 0;
    if (sources_check_repeatable(reload->sources, &err) < 0 ||
        sources_read(reload->sources, reload->fresh, &err) < 0)
        reload->error = err;
}

static void on_read(struct job *job)
{
    struct reload *reload = OWNER_OF(job, struct reload, reading);
    if (reload->error.code != 0)
        diag_error("not reloaded, and every setting stays as it was: %s", reload->error.text);
    if (reload->error.code != 0 || reload->is_stopped)
        finish(reload);
    else
        apply(reload);
}

void reload_start(struct reload *reload)
{
    reload->is_due = reload->is_running;
    if (reload->is_running || reload->is_stopped)
        return;
    reload->is_running = true;
    reload->fresh = allocate(1, sizeof(*reload->fresh));
    conf_init(reload->fresh);
    service_say_reloading();
    reload->reading = (struct job){ .work = read_sources, .done = on_read };
    core_offload(reload->cores->host.core, &reload->reading);
}

void reload_stop(struct reload *reload)
{
    reload->is_stopped = true;
}

void reload_destroy(struct reload *reload)
{
    discard(&reload->applied);
}
