#include "weir/crew/muster.h"

#include <stdlib.h>

#include "host/kernel.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"
#include "weir/crew/hosts.h"
#include "weir/crew/ranks.h"

void muster_take_flag(struct muster *muster, int flag, const char *value)
{
    const char **const fields[] = { &muster->hosts,      &muster->hosts_file, NULL,
                                    &muster->rendezvous, &muster->job,        &muster->interfaces };
    if (flag == FLAG_RANKS)
        muster->has_ranks = true;
    else
        *fields[flag - FLAG_HOSTS] = value;
}

static int greet(struct crew *crew, struct error *err)
{
    if (crew_ask_all(crew, crew_make_hello(crew), err) < 0)
        return error_code(err);
    for (size_t i = 0; i < crew->count; i++)
        crew->members[i].hello = json_incref(crew->members[i].reply);
    return 0;
}

static int start_here(struct crew *crew, struct error *err)
{
    const struct charter charter = { .leaves_group = crew->is_cluster };
    struct member *member = crew_add(crew, "rank 0");
    if (agent_start(&member->agent, &charter, -1, err) < 0 || greet(crew, err) < 0)
        return error_code(err);
    text_format(member->name, sizeof(member->name), "%s",
                json_find_text(member->hello, "host.name"));
    return 0;
}

static int dial_agents(struct crew *crew, const struct muster *muster, const struct key *key,
                       struct error *err)
{
    if (!key->is_set)
        return error_set(err, -ERROR_CONFLICT, "agents need their key; set pipeline.key_file");
    if ((muster->hosts != NULL ? hosts_from_list(crew, muster->hosts, err)
                               : hosts_from_file(crew, muster->hosts_file, err)) < 0)
        return err->code = -ERROR_CONFLICT;
    struct address *addresses = allocate(crew->count, sizeof(*addresses));
    int status = 0;
    for (size_t i = 0; i < crew->count && status == 0; i++)
        status = secure_address(&addresses[i], crew->members[i].name, err);
    crew->context = secure_create(key, "");
    for (size_t i = 0; i < crew->count && status == 0; i++)
        secure_dial(&crew->members[i].agent.control, crew->context, &addresses[i]);
    free(addresses);
    return status < 0 ? (err->code = -ERROR_CONFLICT) : greet(crew, err);
}

static int check_flags(const struct muster *muster, struct error *err)
{
    if ((muster->hosts != NULL) + (muster->hosts_file != NULL) + muster->has_ranks > 1)
        return error_set(err, -ERROR_CONFLICT,
                         "give only one of --hosts, --hosts-file and --ranks");
    if (!muster->has_ranks && (muster->rendezvous != NULL || muster->job != NULL))
        return error_set(err, -ERROR_CONFLICT, "--rendezvous and --job are for ranks; add --ranks");
    return 0;
}

/* Returns 1 in a rank that has served. */
static int gather(struct crew *crew, const struct muster *muster, const struct conf *conf,
                  struct error *err)
{
    struct meeting meeting = { .place = muster->rendezvous,
                               .interfaces = crew->interfaces,
                               .timeout_ns = conf->pipeline.reconnect_timeout_ns };
    if (check_flags(muster, err) < 0)
        return error_code(err);
    if (!crew->is_cluster)
        return start_here(crew, err);
    if (conf->pipeline.key_file[0] != '\0' &&
        key_load(&meeting.key, conf->pipeline.key_file, err) < 0) {
        conf_blame(conf, "pipeline.key_file", err);
        return err->code = -ERROR_CONFLICT;
    }
    if (!muster->has_ranks)
        return dial_agents(crew, muster, &meeting.key, err);
    if (launcher_read(&meeting.launch, muster->job, err) < 0)
        return error_code(err);
    if (meeting.launch.rank > 0)
        return ranks_serve(&meeting, err) < 0 ? error_code(err) : 1;
    return start_here(crew, err) < 0 ? error_code(err) : ranks_gather(crew, &meeting, err);
}

int muster_run(const struct muster *muster, const struct conf *conf,
               int (*lead)(struct crew *crew, void *context), void *context)
{
    struct crew crew = {
        .is_cluster = muster->hosts != NULL || muster->hosts_file != NULL || muster->has_ranks,
        .interfaces = muster->interfaces != NULL ? muster->interfaces : "",
    };
    struct error err;
    interrupt_catch();
    kernel_raise_file_limit();
    int status = gather(&crew, muster, conf, &err);
    if (status == 0)
        status = crew_introduce(&crew, &err);
    bool is_mistake = status == -ERROR_CONFLICT || status == -EINVAL || status == -EKEYREJECTED ||
                      status == -EPROTO;
    status = status < 0   ? error_report(&err, is_mistake ? EXIT_USAGE : EXIT_FAILURE)
             : status > 0 ? EXIT_SUCCESS
                          : lead(&crew, context);
    crew_dismiss(&crew);
    return status;
}
