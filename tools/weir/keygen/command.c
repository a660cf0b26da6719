#include "weir/keygen/command.h"

#include <stdlib.h>

#include "base/diag.h"
#include "base/key.h"
#include "daemon/flags.h"

static const char usage[] =
    "Usage: weir keygen FILE\n"
    "Writes a new secret to FILE, for its owner alone to read. Copy it to every host, and name it\n"
    "in pipeline.key_file. Peers then prove that they have it; payload is still not encrypted.\n\n"
    "Example:\n  weir keygen weir.key\n\n"
    "Exit status: 0 done, 1 failed, 2 bad usage or FILE exists.\n";

int keygen_command(int argc, char *argv[])
{
    static const struct option flags[] = { COMMON_FLAGS };
    struct error err;
    int flag = getopt_long(argc, argv, ":h", flags, NULL);
    if (flag != -1)
        return flags_finish(flag, argv, usage);
    if (argc - optind != 1)
        return flags_mistake("write weir keygen FILE");
    if (key_generate(argv[optind], &err) < 0)
        return error_report(&err, err.code == -EEXIST ? EXIT_USAGE : EXIT_FAILURE);
    diag_info("wrote %s; name it in pipeline.key_file on every host", argv[optind]);
    return EXIT_SUCCESS;
}
