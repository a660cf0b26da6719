#include "weir/dataset/command.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "base/path.h"
#include "base/units.h"
#include "daemon/flags.h"
#include "weir/dataset/tree.h"

#define COUNT_MAX 1000000000
#define DEPTH_MAX 64

static const char usage[] =
    "Usage: weir dataset create DIR [OPTION]...\n"
    "Builds a tree of generated files to send. The same request again returns at once.\n\n"
    "      --dir-depth N           levels of folders (2)\n"
    "      --dir-width N           folders in each folder (4)\n"
    "      --total-files N         files, spread evenly over the deepest folders (1000)\n"
    "      --file-size SIZE        of each (64KiB)\n"
    "      --manifest FILE         make the files that FILE lists, whatever the shape\n"
    "      --export-manifest FILE  list the files, for sender.manifest\n\n"
    "Example:\n  weir dataset create tree --total-files 100000 --file-size 4KiB\n\n"
    "Exit status: 0 done, 1 failed, 2 bad usage.\n";

enum {
    FLAG_DEPTH = FLAG_OWN,
    FLAG_WIDTH,
    FLAG_FILES,
    FLAG_SIZE,
    FLAG_MANIFEST,
    FLAG_EXPORT,
};

static int take_flag(struct tree_options *wanted, int flag, struct error *err)
{
    switch (flag) {
    case FLAG_DEPTH:
        return flags_count("--dir-depth", optarg, 0, DEPTH_MAX, &wanted->depth, err);
    case FLAG_WIDTH:
        return flags_count("--dir-width", optarg, 1, COUNT_MAX, &wanted->width, err);
    case FLAG_FILES:
        return flags_count("--total-files", optarg, 1, COUNT_MAX, &wanted->files, err);
    case FLAG_SIZE:
        return parse_size(optarg, &wanted->file_bytes, err) < 0 ? error_prefix(err, "--file-size")
                                                                : 0;
    case FLAG_MANIFEST:
        wanted->manifest = optarg;
        return 0;
    default:
        wanted->export_path = optarg;
        return 0;
    }
}

int dataset_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "dir-depth", required_argument, NULL, FLAG_DEPTH },
        { "dir-width", required_argument, NULL, FLAG_WIDTH },
        { "total-files", required_argument, NULL, FLAG_FILES },
        { "file-size", required_argument, NULL, FLAG_SIZE },
        { "manifest", required_argument, NULL, FLAG_MANIFEST },
        { "export-manifest", required_argument, NULL, FLAG_EXPORT },
        COMMON_FLAGS,
    };
    struct tree_options wanted = { .depth = 2, .width = 4, .files = 1000, .file_bytes = 64 * KIB };
    bool has_shape = false;
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag < FLAG_OWN)
            return flags_finish(flag, argv, usage);
        has_shape |= flag == FLAG_DEPTH || flag == FLAG_WIDTH || flag == FLAG_FILES;
        if (take_flag(&wanted, flag, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    if (argc - optind != 2 || strcmp(argv[optind], "create") != 0 || argv[optind + 1][0] == '\0')
        return flags_mistake("write \"weir dataset create DIR\"");
    if (wanted.manifest == NULL && pow((double)wanted.width, (double)wanted.depth) > COUNT_MAX)
        return flags_mistake("that is over %d folders; lower --dir-depth or --dir-width",
                             COUNT_MAX);
    if (wanted.manifest != NULL && wanted.export_path != NULL &&
        path_is_same_file(wanted.manifest, wanted.export_path))
        return flags_mistake("--export-manifest would replace --manifest; give another file");
    if (wanted.manifest != NULL && has_shape)
        diag_warning("the manifest overrides --dir-depth, --dir-width and --total-files");
    int status = tree_create(&wanted, argv[optind + 1], &err);
    return status == 0 ? EXIT_SUCCESS
                       : error_report(&err, status == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE);
}
