#include "brokerd/cluster/registration.h"

#include <stdlib.h>

#include "brokerd/cluster/directory_internal.h"
#include "daemon/allocate.h"

#define REST_NS (250 * MILLISECOND)

static void on_rested(struct timer *timer)
{
    broker_wake(OWNER_OF(timer, struct registration, rest)->broker);
}

/* The watch tells the outcome, and until then there is nothing new to try. */
static void on_answered(struct job *job)
{
    struct registration *registration = OWNER_OF(job, struct registration, call.job);
    struct broker_context *broker = registration->broker;
    if (registration->call.error.code != 0 && !registration->has_warned && !broker->is_stopping)
        diag_warning("cannot register: %s; trying again", registration->call.error.text);
    registration->has_warned = registration->call.error.code != 0;
    free(registration->call.found);
    free(registration->value);
    registration->is_busy = false;
    timer_set(broker->core, &registration->rest, core_now(broker->core) + REST_NS);
    broker_wake(broker);
}

/* Takes over the value. */
static void swap(struct registration *registration, const char *family, const char *name,
                 char *value, uint64_t revision)
{
    char key[AUTHORITY_KEY_BYTES];
    text_format(key, sizeof(key), "%s%s", family, name);
    if (list_is_linked(&registration->rest.node) && strcmp(key, registration->call.key) == 0) {
        free(value);
        return;
    }
    registration->is_busy = true;
    registration->value = require_memory(value);
    registration->call =
        (struct authority_call){ AUTHORITY_SWAP, .value = value, .revision = revision,
                                 .core = registration->broker->core, .job.done = on_answered };
    memcpy(registration->call.key, key, sizeof(key));
}

static void keep_id(struct job *job)
{
    struct registration *registration = OWNER_OF(job, struct registration, job);
    const struct directory_setup *setup = &registration->broker->setup.directory->setup;
    if (setup->keep_cluster_id == NULL ||
        setup->keep_cluster_id(setup->owner, registration->joined_id, &registration->job_error) ==
            0)
        registration->job_error.code = 0;
}

static void on_id_kept(struct job *job)
{
    struct registration *registration = OWNER_OF(job, struct registration, job);
    struct directory *directory = registration->broker->setup.directory;
    directory_lock(directory);
    directory->cluster_id = registration->joined_id;
    directory_unlock(directory);
    registration->is_busy = false;
    broker_wake(registration->broker);
}

static void name_cluster(struct registration *registration, const struct directory *directory)
{
    uint64_t id = directory->cluster_id;
    while (id == 0)
        core_random(registration->broker->core, &id, sizeof(id));
    swap(registration, KEY_OF_ID, "", strdup(identity_format(id).text), directory->id_revision);
}

/* Whoever else has this name keeps it for as long as it answers. */
static int claim_name(struct registration *registration, struct directory *directory,
                      struct error *err)
{
    const struct member *holder = members_find_name(directory, directory->name);
    const struct member *own = members_find(directory, directory->own.identity);
    struct broker_entry entry = directory->own;
    if (own != NULL && own->revision != 0 && own != holder)
        return error_set(err, -ERROR_CONFLICT,
                         "this log folder belongs to the broker %s; set broker.name to that",
                         own->name);
    bool is_ours =
        holder != NULL && holder == own && strcmp(holder->entry.addresses, entry.addresses) == 0;
    if (is_ours && strcmp(holder->entry.host, entry.host) == 0)
        return 1;
    if (!is_ours && holder != NULL && holder->has_answered)
        return error_set(err, -ERROR_CONFLICT,
                         "another broker called %s is running at %s; give this one its own "
                         "broker.name and log folder",
                         holder->name, holder->entry.addresses);
    entry.is_draining = own != NULL && own->entry.is_draining;
    if (is_ours || holder == NULL || holder->down_ns != FOREVER)
        swap(registration, KEYS_OF_BROKERS, directory->name, keys_format_broker(&entry),
             directory->own_revision);
    return 0;
}

/* Returns 1 if the broker is registered. Otherwise it may have made a call or a job ready. */
static int decide(struct registration *registration, struct directory *directory, struct error *err)
{
    if (directory->trouble.code != 0 || (directory->is_ready && directory_is_astray(directory)))
        return 0;
    if (directory_is_astray(directory))
        return error_set(err, -ERROR_CONFLICT,
                         "this log folder belongs to the cluster %s, and etcd holds the cluster "
                         "%s; check cluster.etcd and cluster.prefix",
                         identity_format(directory->cluster_id).text,
                         identity_format(directory->stored_id).text);
    if (directory->stored_id == 0) {
        name_cluster(registration, directory);
        return 0;
    }
    if (directory->cluster_id != 0)
        return claim_name(registration, directory, err);
    registration->joined_id = directory->stored_id;
    registration->job = (struct job){ .work = keep_id, .done = on_id_kept };
    registration->is_busy = true;
    return 0;
}

static void write_pattern(struct registration *registration, struct directory *directory)
{
    struct pattern_write write;
    if (pattern_keys_find_write(directory, &write))
        swap(registration, KEYS_OF_PATTERNS, write.name, keys_format_pattern(write.is_kept),
             write.revision);
}

void registration_pump(struct registration *registration)
{
    struct broker_context *broker = registration->broker;
    struct directory *directory = broker->setup.directory;
    struct authority *authority = directory->setup.authority;
    if (registration->is_busy || registration->is_refused || broker->is_stopping)
        return;
    struct error err = registration->job_error;
    directory_lock(directory);
    bool has_joined = directory->cluster_id != 0 || directory->stored_id == 0;
    int status = err.code != 0 ? err.code : decide(registration, directory, &err);
    if (status > 0)
        write_pattern(registration, directory);
    if (status > 0 && !directory->is_ready) {
        diag_info("joined the cluster as %s", directory->name);
        directory->is_ready = true;
        directory_note_broker_change(directory);
    }
    directory_unlock(directory);
    if (status < 0) {
        diag_error("%s", err.text);
        registration->is_refused = broker->has_failed = true;
        directory->setup.on_refused(directory->setup.owner);
    } else if (registration->is_busy && has_joined) {
        authority->ops->submit(authority, &registration->call);
    } else if (registration->is_busy) {
        core_offload(broker->core, &registration->job);
    }
}

void registration_init(struct registration *registration, struct broker_context *broker)
{
    struct directory *directory = broker->setup.directory;
    *registration = (struct registration){ .broker = broker };
    timer_init(&registration->rest, on_rested);
    directory->first = broker;
    core_random(broker->core, &directory->instance, sizeof(directory->instance));
}

void registration_stop(struct registration *registration)
{
    struct authority *authority = registration->broker->setup.directory->setup.authority;
    authority->ops->stop(authority);
}

void registration_destroy(struct registration *registration)
{
    timer_cancel(registration->broker->core, &registration->rest);
}
