/* From the command line to a checked configuration and a counter file. */
#include "daemon/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "conf/options.h"
#include "daemon/console.h"
#include "daemon/cores.h"
#include "daemon/flags.h"
#include "daemon/process.h"
#include "daemon/service.h"

#define KEEP_GOING (-1)

enum {
    FLAG_CHECK = FLAG_OWN,
    FLAG_COUNTERS,
    FLAG_OPTIONAL_CONF,
    FLAG_MUST_SET,
    FLAG_HOLD,
    FLAG_CLOCK_OFFSET,
};

struct arguments {
    bool check_only;
    const char *counters;
    struct sources sources;
    struct role_host host;
};

static const char *usage_of(const struct daemon_def *def)
{
    static char usage[2048];
    char operands[256] = "";
    if (def->file_key != NULL)
        text_format(operands, sizeof(operands),
                    "  FILE                      the same as -s %s=FILE\n"
                    "  -- COMMAND [ARGUMENT]...  run COMMAND on a pipe in place of a file; its "
                    "status counts\n",
                    def->file_key);
    return text_format(
        usage, sizeof(usage),
        "Usage: %s [-c FILE]... [-s KEY=VALUE]... [--check]%s\n"
        "%s\n\n%s"
        "  -c, --conf FILE           read a configuration file; a later file or -s wins\n"
        "      --optional-conf FILE  the same, if FILE exists\n"
        "  -s, --set KEY=VALUE       set one key\n"
        "      --must-set KEY        refuse to start with KEY left at its default\n"
        "      --check               check the configuration and exit\n"
        "      --counters FILE       keep the counters in a new FILE, and leave it there\n"
        "      --hold                have a sender get ready, and wait for SIGUSR1\n"
        "      --clock-offset NS     what the monotonic clock lacks of the other hosts' time\n"
        "      --help-keys           list every key with its default\n"
        "  -h, --help                show this help\n"
        "      --version             show the version\n\n"
        "Example:\n  %s\n\n"
        "Exit status: 0 done, 1 failed while running, 2 bad usage or configuration%s.\n",
        program_invocation_short_name, def->file_key != NULL ? " [FILE | -- COMMAND...]" : "",
        def->summary, operands, def->example, def->more_statuses != NULL ? def->more_statuses : "");
}

static int apply_flag(int flag, struct arguments *arguments, struct error *err)
{
    if (flag == FLAG_CLOCK_OFFSET)
        return parse_count(optarg, &arguments->host.unix_offset_ns, err) < 0
                   ? error_prefix(err, "--clock-offset")
                   : 0;
    if (flag == FLAG_MUST_SET) {
        if (option_find(optarg) == NULL)
            return option_unknown(optarg, err);
        arguments->sources.must_set[option_find(optarg) - options] = true;
        return 0;
    }
    sources_add(&arguments->sources,
                flag == 's'   ? CONF_ASSIGNMENT
                : flag == 'c' ? CONF_FILE
                              : CONF_OPTIONAL_FILE,
                optarg);
    return 0;
}

static int take_operands(const struct daemon_def *def, const char *file, char *const command[],
                         struct sources *sources)
{
    if (command != NULL && (def->file_key == NULL || file != NULL || command[0] == NULL))
        return flags_mistake(def->file_key == NULL ? "there is no use for \"--\" here"
                                                   : "give a file, or a command after \"--\"");
    sources->file = file;
    sources->command = command;
    return KEEP_GOING;
}

static int parse_arguments(const struct daemon_def *def, int argc, char *argv[],
                           struct arguments *arguments)
{
    static const struct option flags[] = {
        { "conf", required_argument, NULL, 'c' },
        { "optional-conf", required_argument, NULL, FLAG_OPTIONAL_CONF },
        { "must-set", required_argument, NULL, FLAG_MUST_SET },
        { "set", required_argument, NULL, 's' },
        { "check", no_argument, NULL, FLAG_CHECK },
        { "counters", required_argument, NULL, FLAG_COUNTERS },
        { "hold", no_argument, NULL, FLAG_HOLD },
        { "clock-offset", required_argument, NULL, FLAG_CLOCK_OFFSET },
        COMMON_FLAGS,
    };
    struct error err;
    const char *file = NULL;
    int taken = 1; /* words, less any "--" */
    for (int flag = 0; (flag = getopt_long(argc, argv, "-:hc:s:", flags, NULL)) != -1;
         taken = optind) {
        if (flag == FLAG_OPERAND && (def->file_key == NULL || file != NULL))
            return flags_mistake("unexpected argument \"%s\"; a configuration file follows -c",
                                 optarg);
        if (flag == FLAG_OPERAND)
            file = optarg;
        else if (flag == FLAG_CHECK)
            arguments->check_only = true;
        else if (flag == FLAG_COUNTERS)
            arguments->counters = optarg;
        else if (flag == FLAG_HOLD)
            arguments->host.is_held = true;
        else if (flag != 'c' && flag != 's' && flag < FLAG_OWN)
            return flags_finish(flag, argv, usage_of(def));
        else if (apply_flag(flag, arguments, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    return take_operands(def, file, optind > taken ? argv + optind : NULL, &arguments->sources);
}

/* Whoever chose a file has it mapped, and would not follow it to a new one. */
static int run(const struct daemon_def *def, const struct conf *conf, const cpu_set_t *cpus,
               const struct arguments *arguments)
{
    static struct counter_file own;
    const char *chosen_path = arguments->counters;
    struct role_host host = arguments->host;
    struct error err;
    if ((chosen_path == NULL && counter_file_name(&own, &err) < 0) ||
        stats_create(&host.stats, chosen_path != NULL ? chosen_path : own.path, def->role, &err) <
            0)
        return error_report(&err, EXIT_USAGE);
    host.conf = conf;
    int status = cores_run(def, host, cpus, &arguments->sources, chosen_path == NULL ? &own : NULL);
    if (chosen_path == NULL)
        unlink(own.path);
    stats_destroy(host.stats);
    return status;
}

static int check_and_run(const struct daemon_def *def, struct conf *conf,
                         const struct arguments *arguments)
{
    cpu_set_t cpus;
    struct error err;
    if (!arguments->check_only)
        console_show_time();
    if (sources_read(&arguments->sources, conf, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    if (cpus_parse(&cpus, option_text(option_find(role_defs[def->role].cores_key), conf), &err) <
        0) {
        conf_blame(conf, role_defs[def->role].cores_key, &err);
        return error_report(&err, EXIT_USAGE);
    }
    if (def->check(conf, !arguments->check_only, &err) < 0)
        return error_report(&err, EXIT_USAGE);
    if (!arguments->check_only)
        return run(def, conf, &cpus, arguments);
    diag_info("the configuration is good");
    return EXIT_SUCCESS;
}

/* With one of these closed, a socket or the log would take its number and get our output. */
static bool standard_files_are_open(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            return false;
    return true;
}

int daemon_main(const struct daemon_def *def, int argc, char *argv[])
{
    struct conf conf;
    struct arguments arguments = { .sources = { .role = def->role, .file_key = def->file_key },
                                   .host.unix_offset_ns = clock_unix_offset_ns() };
    if (def->reload != NULL)
        process_hold_hangups(true);
    console_start();
    if (!standard_files_are_open())
        return EXIT_USAGE;
    /* Both then come back as errors from the call that caused them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, a command's status would be lost */
    process_prepare();
    process_raise_file_limit();
    service_start();
    conf_init(&conf);
    int status = parse_arguments(def, argc, argv, &arguments);
    if (status == KEEP_GOING)
        status = check_and_run(def, &conf, &arguments);
    conf_destroy(&conf);
    sources_destroy(&arguments.sources);
    return status;
}
