#include "weir/hosts/discovery.h"

#include <stdlib.h>

#include "daemon/allocate.h"
#include "daemon/process.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"
#include "weir/hosts/parse.h"
#include "weir/hosts/ranks.h"

void discovery_take_flag(struct discovery *discovery, int flag, const char *value)
{
    const char **const fields[] = {
        &discovery->hosts,      &discovery->hosts_file, NULL,
        &discovery->rendezvous, &discovery->job,        &discovery->interfaces
    };
    if (flag == FLAG_RANKS)
        discovery->has_ranks = true;
    else
        *fields[flag - FLAG_HOSTS] = value;
}

static int greet(struct hosts *hosts, struct error *err)
{
    if (hosts_ask_all(hosts, hosts_make_hello(hosts), err) < 0)
        return error_code(err);
    for (size_t i = 0; i < hosts->count; i++)
        hosts->items[i].hello = json_incref(hosts->items[i].reply);
    return 0;
}

static int start_here(struct hosts *hosts, struct error *err)
{
    const struct agent_policy policy = { .leaves_group = hosts->is_cluster };
    struct host *host = hosts_add(hosts, "rank 0");
    if (agent_start(&host->agent, &policy, -1, err) < 0 || greet(hosts, err) < 0)
        return error_code(err);
    text_format(host->name, sizeof(host->name), "%s", json_find_text(host->hello, "host.name"));
    return 0;
}

static int dial_agents(struct hosts *hosts, const struct discovery *discovery,
                       const struct key *key, struct error *err)
{
    if (!key->is_set)
        return error_set(err, -ERROR_CONFLICT, "agents need their key; set pipeline.key_file");
    if ((discovery->hosts != NULL ? hosts_from_list(hosts, discovery->hosts, err)
                                  : hosts_from_file(hosts, discovery->hosts_file, err)) < 0)
        return err->code = -ERROR_CONFLICT;
    struct address *addresses = allocate(hosts->count, sizeof(*addresses));
    int status = 0;
    for (size_t i = 0; i < hosts->count && status == 0; i++)
        status = secure_address(&addresses[i], hosts->items[i].name, err);
    hosts->context = secure_create(key, "");
    for (size_t i = 0; i < hosts->count && status == 0; i++)
        secure_dial(&hosts->items[i].agent.control, hosts->context, &addresses[i]);
    free(addresses);
    return status < 0 ? (err->code = -ERROR_CONFLICT) : greet(hosts, err);
}

static int check_flags(const struct discovery *discovery, struct error *err)
{
    if ((discovery->hosts != NULL) + (discovery->hosts_file != NULL) + discovery->has_ranks > 1)
        return error_set(err, -ERROR_CONFLICT,
                         "give only one of --hosts, --hosts-file and --ranks");
    if (!discovery->has_ranks && (discovery->rendezvous != NULL || discovery->job != NULL))
        return error_set(err, -ERROR_CONFLICT, "--rendezvous and --job are for ranks; add --ranks");
    return 0;
}

/* Returns 1 in a rank that has served. */
static int gather(struct hosts *hosts, const struct discovery *discovery, const struct conf *conf,
                  struct error *err)
{
    struct rank_setup setup = { .location = discovery->rendezvous,
                                .interfaces = hosts->interfaces,
                                .timeout_ns = conf->pipeline.reconnect_timeout_ns };
    if (check_flags(discovery, err) < 0)
        return error_code(err);
    if (!hosts->is_cluster)
        return start_here(hosts, err);
    if (conf->pipeline.key_file[0] != '\0' &&
        key_load(&setup.key, conf->pipeline.key_file, err) < 0) {
        conf_blame(conf, "pipeline.key_file", err);
        return err->code = -ERROR_CONFLICT;
    }
    if (!discovery->has_ranks)
        return dial_agents(hosts, discovery, &setup.key, err);
    if (launcher_read(&setup.launch, discovery->job, err) < 0)
        return error_code(err);
    if (setup.launch.rank > 0)
        return ranks_serve(&setup, err) < 0 ? error_code(err) : 1;
    return start_here(hosts, err) < 0 ? error_code(err) : ranks_gather(hosts, &setup, err);
}

int discovery_run(const struct discovery *discovery, const struct conf *conf,
                  int (*lead)(struct hosts *hosts, void *context), void *context)
{
    struct hosts hosts = {
        .is_cluster =
            discovery->hosts != NULL || discovery->hosts_file != NULL || discovery->has_ranks,
        .interfaces = discovery->interfaces != NULL ? discovery->interfaces : "",
    };
    struct error err;
    interrupt_catch();
    process_raise_file_limit();
    int status = gather(&hosts, discovery, conf, &err);
    if (status == 0)
        status = hosts_finish_hello(&hosts, &err);
    bool is_mistake = status == -ERROR_CONFLICT || status == -EINVAL || status == -EKEYREJECTED ||
                      status == -EPROTO;
    status = status < 0   ? error_report(&err, is_mistake ? EXIT_USAGE : EXIT_FAILURE)
             : status > 0 ? EXIT_SUCCESS
                          : lead(&hosts, context);
    hosts_shut_down(&hosts);
    return status;
}
