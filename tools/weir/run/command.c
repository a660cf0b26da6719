#include "weir/run/command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "daemon/flags.h"
#include "weir/report/progress.h"
#include "weir/report/text.h"
#include "weir/run/run.h"

static const char usage[] =
    "Usage: weir run [FILE]... [-s KEY=VALUE]... [--json OUT] [--keep]\n"
    "Starts a broker, a receiver and a sender on this host, moves one stream, and reports.\n\n"
    "  -s, --set KEY=VALUE  set one key; a later file or -s wins\n"
    "      --json OUT       also write the result as JSON; \"-\" is standard output\n"
    "      --keep           keep the run's log, a new folder in broker.log_dir\n"
    "      --help-keys      list every key with its default\n\n"
    "Example:\n  weir run -s broker.forward_strategy=forward_immediate --json result.json\n\n"
    "Exit status: 0 done, 1 failed while running, 2 bad usage or configuration.\n";

enum {
    FLAG_OPERAND = 1,
    FLAG_JSON = FLAG_OWN,
    FLAG_KEEP,
};

static volatile sig_atomic_t is_interrupted;

static void on_signal(int number)
{
    is_interrupted = true;
}

static void catch_signals(void)
{
    const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static bool write_json(const json_t *result, FILE *file)
{
    bool written = json_dumpf(result, file, JSON_INDENT(2) | JSON_REAL_PRECISION(12)) == 0 &&
                   fputc('\n', file) != EOF;
    return fclose(file) == 0 && written;
}

static int run_and_report(struct run_plan *plan, const char *json_path)
{
    bool json_takes_stdout = json_path != NULL && strcmp(json_path, "-") == 0;
    bool data_takes_stdout = strcmp(plan->conf->receiver.output, "-") == 0;
    struct error err;
    if (json_takes_stdout && data_takes_stdout)
        return flags_mistake("--json and receiver.output cannot both be standard output");
    FILE *json_file = json_path == NULL   ? NULL
                      : json_takes_stdout ? stdout
                                          : fopen(json_path, "we");
    if (json_path != NULL && json_file == NULL) {
        error_format_system(&err, -errno, "cannot write %s", json_path);
        return error_report(&err, EXIT_USAGE);
    }

    json_t *result = NULL;
    catch_signals();
    plan->is_interrupted = &is_interrupted;
    plan->on_progress = isatty(STDERR_FILENO) ? progress_show : NULL;
    int status = run_pipeline(plan, &result);
    if (status == EXIT_SUCCESS)
        report_print(result, json_takes_stdout || data_takes_stdout ? stderr : stdout);
    else
        diag_error("%s", json_string_value(json_object_get(result, "error")));
    if (json_file != NULL && !write_json(result, json_file)) {
        error_format_system(&err, -errno, "cannot write %s", json_path);
        status = error_report(&err, EXIT_FAILURE);
    }
    json_decref(result);
    return status;
}

static int parse_and_run(struct conf *conf, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "conf", required_argument, NULL, 'c' },
        { "set", required_argument, NULL, 's' },
        { "json", required_argument, NULL, FLAG_JSON },
        { "keep", no_argument, NULL, FLAG_KEEP },
        COMMON_FLAGS,
    };
    struct run_plan plan = { .conf = conf };
    const char *json_path = NULL;
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, "-:hc:s:", flags, NULL)) != -1;) {
        if (flag == FLAG_JSON)
            json_path = optarg;
        else if (flag == FLAG_KEEP)
            plan.keeps_log = true;
        else if (flag != FLAG_OPERAND && flag != 'c' && flag != 's')
            return flags_finish(flag, argv, usage);
        else if ((flag == 's' ? conf_assign : conf_load_file)(conf, optarg, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    for (; optind < argc; optind++)
        if (conf_load_file(conf, argv[optind], &err) < 0)
            return error_report(&err, EXIT_USAGE);
    return conf_finish(conf, &err) < 0 ? error_report(&err, EXIT_USAGE)
                                       : run_and_report(&plan, json_path);
}

int run_command(int argc, char *argv[])
{
    struct conf conf;
    conf_init(&conf);
    int status = parse_and_run(&conf, argc, argv);
    conf_destroy(&conf);
    return status;
}
