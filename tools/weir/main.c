#include <string.h>

#include "daemon/console.h"
#include "daemon/flags.h"
#include "daemon/process.h"
#include "weir/agent/command.h"
#include "weir/cluster/command.h"
#include "weir/common/provenance.h"
#include "weir/compare/command.h"
#include "weir/conf/command.h"
#include "weir/dataset/command.h"
#include "weir/doctor/command.h"
#include "weir/fabric/command.h"
#include "weir/keygen/command.h"
#include "weir/log/command.h"
#include "weir/run/command.h"
#include "weir/stream/command.h"
#include "weir/sweep/command.h"

static const char usage[] =
    "Usage: weir COMMAND [ARGUMENT]...\n"
    "Runs and inspects Weir pipelines. Each command takes --help.\n\n"
    "  run      start senders, brokers and receivers, here or on a cluster, and report\n"
    "  sweep    run with many settings, and rank them\n"
    "  compare  tell whether two results differ by more than noise\n"
    "  fabric   check a cluster's network, and name a slow host or link\n"
    "  agent    let runs from other hosts start daemons on this one\n"
    "  dataset  build a tree of files to send\n"
    "  conf     print any configuration, the Mochi benchmark's too, as Weir's own\n"
    "  doctor   check this host against a configuration, and name each fix\n"
    "  stream   list, inspect, read, end or delete the streams of a live broker\n"
    "  cluster  show a cluster's brokers and replicas; drain, remove or promote one\n"
    "  log      list, verify or print the streams in a broker's log folder\n"
    "  keygen   make the secret that peers prove to one another\n\n"
    "Example:\n  weir run -s pipeline.total_data_bytes=4GiB\n\n"
    "Exit status: 0 done, 1 failed, 2 bad usage or configuration.\n";

static const struct {
    const char *name;
    int (*run)(int argc, char *argv[]);
} commands[] = {
    { "run", run_command },       { "sweep", sweep_command },     { "conf", conf_command },
    { "doctor", doctor_command }, { "stream", stream_command },   { "log", log_command },
    { "keygen", keygen_command }, { "dataset", dataset_command }, { "agent", agent_command },
    { "fabric", fabric_command }, { "compare", compare_command }, { "cluster", cluster_command },
};

int main(int argc, char *argv[])
{
    static const struct option flags[] = { COMMON_FLAGS };
    console_start();
    process_prepare();
    provenance_start(&this_build, argc, argv);
    int flag = getopt_long(argc, argv, "+:h", flags, NULL);
    if (flag != -1)
        return flags_finish(flag, argv, usage);
    if (optind == argc)
        return flags_mistake("give a command, such as run");
    int first = optind;
    optind = 0;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[first], commands[i].name) == 0) {
            flags_enter_command(commands[i].name);
            return commands[i].run(argc - first, argv + first);
        }
    }
    return flags_mistake("unknown command \"%s\"", argv[first]);
}
