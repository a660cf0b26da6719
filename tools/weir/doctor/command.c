#include "weir/doctor/command.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "weir/common/command.h"
#include "weir/doctor/checks.h"
#include "weir/report/paragraph.h"
#include "weir/report/report.h"

#define INDENT 25

static const char usage[] =
    "Usage: weir doctor [FILE]... [-s KEY=VALUE]... [--role ROLE]... [--json]\n"
    "Checks this host against a configuration, and names the fix for whatever is amiss.\n"
    "Run it as the user that will run the daemons.\n\n"
    "  -c, --conf FILE      the same as FILE\n"
    "  -s, --set KEY=VALUE  set one key; a later file or -s wins\n"
    "      --role ROLE      check for sender, broker or receiver alone, with its input or output;\n"
    "                       by default for all, and for the broker only if its address is here\n"
    "      --json           print the findings as JSON\n\n"
    "Example:\n  weir doctor /etc/weir/weir.conf --role broker\n\n"
    "Exit status: 0 nothing failed, 1 a check failed, 2 bad usage or configuration.\n";

enum {
    FLAG_ROLE = FLAG_OWN,
    FLAG_JSON,
};

struct request {
    struct conf conf;
    unsigned roles;
    bool has_file;
    bool as_json;
};

static void print_report(const json_t *report, bool has_file)
{
    unsigned counts[FINDING_COUNT] = { 0 };
    fputs("Checking this host as", stdout);
    JSON_EACH(role, json_find(report, "roles"))
        printf("%s %s", role_index > 0 ? "," : "", json_string_value(role));
    puts(has_file ? ".\n" : ".\nNo file was given, so the keys have their defaults.\n");
    JSON_EACH(finding, json_find(report, "findings")) {
        const char *status = json_find_text(finding, "status");
        for (enum finding_status i = 0; i < FINDING_COUNT; i++)
            counts[i] += strcmp(status, finding_status_names[i]) == 0;
        printf("%-8s %-16s", status, json_find_text(finding, "check"));
        paragraph_print(stdout, INDENT, json_find_text(finding, "text"));
        if (json_find(finding, "fix") != NULL) {
            printf("%*s", INDENT, "fix: ");
            paragraph_print(stdout, INDENT, json_find_text(finding, "fix"));
        }
    }
    printf("\n%u ok, %u with a warning, %u failed.\n", counts[FINDING_OK], counts[FINDING_WARNING],
           counts[FINDING_FAILED]);
}

static int add_role(unsigned *roles, const char *name, struct error *err)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (strcasecmp(name, role_defs[role].name) == 0 ||
            strcasecmp(name, role_defs[role].program) == 0) {
            *roles |= ROLE_BIT(role);
            return 0;
        }
    }
    return error_set(err, -EINVAL, "\"%.80s\" is no role; use sender, broker or receiver", name);
}

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct request *request = context;
    switch (flag) {
    case FLAG_JSON:
        request->as_json = true;
        return 0;
    case FLAG_ROLE:
        return add_role(&request->roles, value, err);
    default:
        request->has_file |= flag != 's';
        return command_take_conf(&request->conf, flag, value, err);
    }
}

static int examine(struct request *request)
{
    struct error err;
    if (conf_finish(&request->conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    json_t *report = checks_run(&request->conf, request->roles);
    checks_list_providers(report, &request->conf);
    if (request->as_json)
        report_print_json(report, stdout);
    else
        print_report(report, request->has_file);
    int status = json_is_true(json_find(report, "ok")) ? EXIT_SUCCESS : EXIT_FAILURE;
    json_decref(report);
    return command_flush(status);
}

int doctor_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "role", required_argument, NULL, FLAG_ROLE },
        { "json", no_argument, NULL, FLAG_JSON },
        CONF_FLAGS,
        COMMON_FLAGS,
    };
    struct request request = { 0 };
    conf_init(&request.conf);
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &request, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = examine(&request);
    conf_destroy(&request.conf);
    return status;
}
