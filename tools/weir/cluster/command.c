#include "weir/cluster/command.h"

#include <stdlib.h>
#include <string.h>

#include "weir/cluster/changes.h"
#include "weir/cluster/status.h"
#include "weir/cluster/tables.h"
#include "weir/common/command.h"
#include "weir/report/report.h"

static const char usage[] =
    "Usage: weir cluster status [--json]\n"
    "       weir cluster drain | undrain | remove BROKER\n"
    "       weir cluster promote STREAM BROKER\n"
    "Inspects and changes the cluster at cluster.etcd. Give it the brokers' configuration.\n\n"
    "  status   the brokers, and each stream's replicas with their lag\n"
    "  drain    move a broker's streams to the others, and wait until it is empty\n"
    "  undrain  let a broker take streams again\n"
    "  remove   give up a broker that is down, so that its replicas are replaced at once\n"
    "  promote  make a replica the primary when none that is in sync is left; records a gap\n\n"
    "  -c, --conf FILE      read a configuration file; a later file or -s wins\n"
    "  -s, --set KEY=VALUE  set one key\n"
    "      --json           print the status as JSON\n\n"
    "Example:\n  weir cluster drain b2 -c /etc/weir/weir.conf\n\n"
    "Exit status: 0 done, 1 refused or no etcd, 2 bad usage or configuration.\n";

enum {
    FLAG_JSON = FLAG_OWN
};

/* The last operand is a broker, and the one before it a stream. */
static const struct action {
    const char *name;
    unsigned operand_count;
    int (*change)(const struct change *change, struct error *err); /* NULL for the status */
} actions[] = {
    { "status", 0, NULL },
    { "drain", 1, change_drain },
    { "undrain", 1, change_undrain },
    { "remove", 1, change_remove },
    { "promote", 2, change_promote },
};

struct order {
    struct conf conf;
    const char *words[3];
    unsigned word_count;
    bool as_json;
};

static int take(void *context, int flag, const char *value, struct error *err)
{
    struct order *order = context;
    if (flag == 'c' || flag == 's')
        return command_take_conf(&order->conf, flag, value, err);
    if (flag == FLAG_JSON)
        order->as_json = true;
    else if (order->word_count++ < COUNT_OF(order->words))
        order->words[order->word_count - 1] = value;
    return 0;
}

static const struct action *find_action(const struct order *order)
{
    for (const struct action *at = actions; at < actions + COUNT_OF(actions); at++)
        if (order->word_count == at->operand_count + 1 && strcmp(order->words[0], at->name) == 0)
            return at;
    return NULL;
}

static int carry_out(const struct order *order, const struct action *action,
                     struct cluster_register *known, const struct census *census, struct error *err)
{
    if (action->change != NULL) {
        const struct change change = {
            known, census, census_find_broker(census, order->words[action->operand_count], err),
            order->words[1]
        };
        return change.broker != NULL ? action->change(&change, err) : error_code(err);
    }
    json_t *status = status_gather(&order->conf, census);
    if (order->as_json)
        report_print_json(status, stdout);
    else
        tables_print_status(status);
    json_decref(status);
    return 0;
}

static int run_action(const struct order *order, const struct action *action)
{
    struct cluster_register known;
    struct census census = { 0 };
    struct error err;
    int status = EXIT_SUCCESS;
    if (register_open(&known, &order->conf, &err) < 0)
        status = error_report(&err, EXIT_USAGE);
    else if (register_take_census(&known, &census, &err) < 0 ||
             carry_out(order, action, &known, &census, &err) < 0)
        status = error_report(&err, EXIT_FAILURE);
    census_destroy(&census);
    register_close(&known);
    return command_flush(status);
}

static int run_order(struct order *order)
{
    const struct action *action = find_action(order);
    struct error err;
    if (action == NULL)
        return flags_mistake("write weir cluster status, drain BROKER, undrain BROKER, remove "
                             "BROKER or promote STREAM BROKER; a configuration file follows -c");
    if (order->as_json && action->change != NULL)
        return flags_mistake("--json goes with weir cluster status");
    for (unsigned i = 1; i < order->word_count; i++)
        if (name_check(order->words[i], &err) < 0)
            return error_report(&err, EXIT_USAGE);
    if (conf_finish(&order->conf, &err) < 0 || conf_load_key(&order->conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    return run_action(order, action);
}

int cluster_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "json", no_argument, NULL, FLAG_JSON },
        CONF_FLAGS,
        COMMON_FLAGS,
    };
    static const struct syntax syntax = { usage, flags, take };
    struct order order = { 0 };
    conf_init(&order.conf);
    int status = command_parse(&syntax, &order, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = run_order(&order);
    conf_destroy(&order.conf);
    return status;
}
