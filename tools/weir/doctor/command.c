#include "weir/doctor/command.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/flags.h"
#include "weir/doctor/exam.h"
#include "weir/report/paragraph.h"

#define INDENT 25

static const char usage[] =
    "Usage: weir doctor [FILE]... [-s KEY=VALUE]... [--role ROLE]... [--json]\n"
    "Checks this host against a configuration, and names the fix for whatever is amiss.\n"
    "Run it as the user that will run the daemons.\n\n"
    "  -s, --set KEY=VALUE  set one key; a later file or -s wins\n"
    "      --role ROLE      check for sender, broker or receiver alone, with its input or output;\n"
    "                       by default for all, and for the broker only if its address is here\n"
    "      --json           print the findings as JSON\n\n"
    "Example:\n  weir doctor /etc/weir/weir.conf --role broker\n\n"
    "Exit status: 0 nothing failed, 1 a check failed, 2 bad usage or configuration.\n";

enum {
    FLAG_OPERAND = 1,
    FLAG_ROLE = FLAG_OWN,
    FLAG_JSON,
};

static void print_report(const json_t *report, bool has_file)
{
    unsigned counts[VERDICT_COUNT] = { 0 };
    fputs("Checking this host as", stdout);
    JSON_EACH(role, json_find(report, "roles"))
        printf("%s %s", role_index > 0 ? "," : "", json_string_value(role));
    puts(has_file ? ".\n" : ".\nNo file was given, so the keys have their defaults.\n");
    JSON_EACH(finding, json_find(report, "findings")) {
        const char *verdict = json_find_text(finding, "verdict");
        for (enum verdict i = 0; i < VERDICT_COUNT; i++)
            counts[i] += strcmp(verdict, verdict_names[i]) == 0;
        printf("%-8s %-16s", verdict, json_find_text(finding, "check"));
        paragraph_print(stdout, INDENT, json_find_text(finding, "text"));
        if (json_find(finding, "fix") != NULL) {
            printf("%*s", INDENT, "fix: ");
            paragraph_print(stdout, INDENT, json_find_text(finding, "fix"));
        }
    }
    printf("\n%u ok, %u with a warning, %u failed.\n", counts[VERDICT_OK], counts[VERDICT_WARNING],
           counts[VERDICT_FAILED]);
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

static int parse_and_examine(struct conf *conf, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "conf", required_argument, NULL, 'c' },
        { "set", required_argument, NULL, 's' },
        { "role", required_argument, NULL, FLAG_ROLE },
        { "json", no_argument, NULL, FLAG_JSON },
        COMMON_FLAGS,
    };
    unsigned roles = 0;
    bool as_json = false;
    bool has_file = false;
    struct error err;
    int status = 0;
    for (int flag = 0;
         status == 0 && (flag = getopt_long(argc, argv, "-:hc:s:", flags, NULL)) != -1;) {
        has_file |= flag == FLAG_OPERAND || flag == 'c';
        if (flag == FLAG_JSON)
            as_json = true;
        else if (flag == FLAG_ROLE)
            status = add_role(&roles, optarg, &err);
        else if (flag == FLAG_OPERAND || flag == 'c' || flag == 's')
            status = (flag == 's' ? conf_assign : conf_load_file)(conf, optarg, &err);
        else
            return flags_finish(flag, argv, usage);
    }
    has_file |= optind < argc;
    for (; status == 0 && optind < argc; optind++)
        status = conf_load_file(conf, argv[optind], &err);
    if (status < 0 || conf_finish(conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);

    json_t *report = exam_run(conf, roles);
    exam_list_providers(report);
    if (as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_report(report, has_file);
    }
    status =
        json_is_true(json_find(report, "ok")) && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    json_decref(report);
    return status;
}

int doctor_command(int argc, char *argv[])
{
    struct conf conf;
    conf_init(&conf);
    int status = parse_and_examine(&conf, argc, argv);
    conf_destroy(&conf);
    return status;
}
