/*
 * The check of a host against a configuration. Each part adds findings, and goes on whatever the
 * others found.
 */
#pragma once

#include "base/json.h"
#include "client/destination.h"
#include "daemon/endpoints.h"

enum finding_status {
    FINDING_OK,
    FINDING_WARNING, /* it will run, but slower or less safely than it could */
    FINDING_FAILED,
    FINDING_COUNT,
};

extern const char *const finding_status_names[FINDING_COUNT];

/*
 * `roles` has a ROLE_BIT for each to check, or is 0 to let the addresses tell. Returns
 * { "ok", "roles": [], "findings": [{ "check", "status", "text", "fix" }] }.
 */
json_t *checks_run(struct conf *conf, unsigned roles);

/*
 * Adds libfabric's providers to a report, and for an ofi address what would hinder them. It is
 * apart, since loading libfabric takes its time.
 */
void checks_list_providers(json_t *report, const struct conf *conf);

/* What one role would use on this host. */
struct role_setup {
    bool is_used;
    struct endpoint_list locals; /* its own end of each rail */
    struct destination broker;   /* with no transport, where it could not be made */
    bool has_answer;             /* from there */
};

struct checks {
    const struct conf *conf;
    bool roles_are_named;
    bool key_is_good;
    struct role_setup setups[ROLE_COUNT];
    json_t *findings;
};

/* The text is "what was found; the fix", or for FINDING_OK only the first. Repeats are dropped. */
void checks_add_finding(struct checks *checks, enum finding_status status, const char *check,
                        const char *format, ...) PRINTF_LIKE(4, 5);

void examine_fabric(struct checks *checks);
void examine_memory(struct checks *checks);
void examine_numa(struct checks *checks);
void examine_disk(struct checks *checks);
void examine_broker(struct checks *checks);
/* `asked` holds the rails that have been tried. Returns whether one of the others answers. */
bool examine_rails(struct checks *checks, const struct destination *broker, json_t *asked);
void examine_cluster(struct checks *checks, json_t *asked);
