#include "weir/run/command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "daemon/flags.h"
#include "payload/input.h"
#include "payload/output.h"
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

static bool is_standard_output(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 || path_is_same_file(path, "/dev/stdout");
}

/* Opened now, so that a bad path is found before the run; emptied only once it is known to be free.
 */
static int open_json(FILE **file, const char *path, const struct conf *conf, struct error *err)
{
    *file = is_standard_output(path) ? stdout : fopen(path, "ae");
    if (*file == NULL)
        return error_system(err, -errno, "cannot write %s", path);
    if (path_is_same_file(path, input_path(conf)) || path_is_same_file(path, output_path(conf)) ||
        (*file == stdout && is_standard_output(output_path(conf)))) {
        fclose(*file);
        return error_set(err, -EINVAL,
                         "--json %s is also the run's input or output; give another file", path);
    }
    if (*file != stdout && ftruncate(fileno(*file), 0) < 0 && errno != EINVAL) {
        error_format_system(err, -errno, "cannot write %s", path);
        fclose(*file);
        return error_code(err);
    }
    return 0;
}

static int finish_file(FILE *file, const char *name, int status)
{
    struct error err;
    if (fflush(file) == 0 && !ferror(file))
        return status;
    error_format_system(&err, -errno, "cannot write %s", name);
    return error_report(&err, EXIT_FAILURE);
}

static int run_and_report(struct run_plan *plan, const char *json_path)
{
    FILE *json_file = NULL;
    json_t *result = NULL;
    struct error err;
    if (json_path != NULL && open_json(&json_file, json_path, plan->conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    FILE *text =
        json_file == stdout || is_standard_output(output_path(plan->conf)) ? stderr : stdout;

    catch_signals();
    plan->is_interrupted = &is_interrupted;
    plan->on_progress = isatty(STDERR_FILENO) ? progress_show : NULL;
    int status = run_pipeline(plan, &result);
    if (status == EXIT_SUCCESS)
        report_print(result, text);
    else
        diag_error("%s", json_string_value(json_object_get(result, "error")));
    status = finish_file(text, "the report", status);
    if (json_file != NULL) {
        json_dumpf(result, json_file, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        fputc('\n', json_file);
        status = finish_file(json_file, json_path, status);
        fclose(json_file);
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
            json_path = strcmp(optarg, "-") == 0 ? "/dev/stdout" : optarg;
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
