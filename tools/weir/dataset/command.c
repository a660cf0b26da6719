/* Builds a tree of generated files to send. */
#include "weir/dataset/command.h"

#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/diag.h"
#include "base/units.h"
#include "daemon/flags.h"
#include "payload/dataset/listing.h"
#include "payload/generator.h"

#define MARKER ".weir-dataset"
#define BEGUN "begun: "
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

struct dataset {
    char root[PATH_MAX];
    uint64_t depth;
    uint64_t width;
    uint64_t files;
    uint64_t file_bytes;
    const char *manifest;
    const char *export_path;
    bool has_shape;
    /* Of a pass over its files. */
    uint64_t count;
    uint32_t checksum;
    uint8_t *buffer;
    FILE *export;
};

typedef int visit_fn(struct dataset *dataset, char *path, struct error *err);

static int each_by_shape(struct dataset *dataset, visit_fn *visit, struct error *err)
{
    uint64_t leaves = (uint64_t)round(pow((double)dataset->width, (double)dataset->depth));
    for (; dataset->count < dataset->files; dataset->count++) {
        char name[PATH_MAX] = "";
        char path[PATH_MAX];
        uint64_t leaf = dataset->count * leaves / dataset->files;
        for (uint64_t level = 0, below = leaves; level < dataset->depth; level++) {
            below /= dataset->width;
            text_append(name, sizeof(name), "dir-%" PRIu64 "/", leaf / below % dataset->width);
        }
        if (path_format(path, err, "%s/%sfile-%07" PRIu64, dataset->root, name, dataset->count) <
                0 ||
            visit(dataset, path, err) < 0)
            return error_code(err);
    }
    return 0;
}

/* Paths that lie elsewhere, as those of an exported manifest do, count from their common folder. */
static int open_listing(struct listing *listing, struct sender_conf *conf, struct error *err)
{
    bool lies_elsewhere =
        listing_open(listing, conf, err) == 0 && listing_next(listing, err) == -EINVAL;
    listing_close(listing);
    conf->input = lies_elsewhere ? "generate" : conf->input;
    return listing_open(listing, conf, err);
}

/* A line that the next one lies under is a folder, as in the output of find. */
static int each_in_manifest(struct dataset *dataset, visit_fn *visit, struct error *err)
{
    struct sender_conf conf = { .input = dataset->root, .manifest = dataset->manifest };
    struct listing *listing = allocate(1, sizeof(*listing));
    char name[PATH_MAX] = MARKER;
    char path[PATH_MAX];
    int status = open_listing(listing, &conf, err);
    for (int more = 1; status == 0 && more > 0; memcpy(name, listing->name, sizeof(name))) {
        more = listing_next(listing, err);
        status = more < 0 ? more : path_format(path, err, "%s/%s", dataset->root, name);
        if (status < 0 || strcmp(name, MARKER) == 0 ||
            (more > 0 && path_is_under(listing->name, name)))
            continue;
        status = visit(dataset, path, err);
        dataset->count++;
    }
    listing_close(listing);
    free(listing);
    return status;
}

static int each_file(struct dataset *dataset, visit_fn *visit, struct error *err)
{
    dataset->count = 0;
    return (dataset->manifest != NULL ? each_in_manifest : each_by_shape)(dataset, visit, err);
}

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, ACCESSPERMS);
    }
}

static int make_file(struct dataset *dataset, char *path, struct error *err)
{
    uint64_t offset = dataset->count * align_up(dataset->file_bytes, BLOCK_BYTES);
    FILE *file = fopen(path, "we");
    if (file == NULL) {
        make_parents(path);
        file = fopen(path, "we");
    }
    if (file == NULL)
        return error_system(err, -errno, "cannot write %s", path);
    for (uint64_t done = 0; done < dataset->file_bytes && !ferror(file); done += MIB) {
        uint64_t bytes = min_u64(MIB, dataset->file_bytes - done);
        generator_fill(dataset->buffer, offset + done, bytes);
        fwrite(dataset->buffer, 1, bytes, file);
    }
    bool has_failed = ferror(file) != 0;
    return fclose(file) != 0 || has_failed ? error_system(err, -errno, "cannot write %s", path) : 0;
}

static int sum_name(struct dataset *dataset, char *path, struct error *err)
{
    const char *name = path + strlen(dataset->root);
    dataset->checksum = checksum_extend(dataset->checksum, name, strlen(name));
    return 0;
}

static int export_name(struct dataset *dataset, char *path, struct error *err)
{
    if (strpbrk(path, "\r\n") != NULL)
        return error_set(err, -EINVAL,
                         "a manifest cannot name %s; use a folder with no line end "
                         "in its path",
                         path);
    fprintf(dataset->export, "%s\n", path);
    return 0;
}

static int export(struct dataset *dataset, struct error *err)
{
    dataset->export = fopen(dataset->export_path, "we");
    if (dataset->export == NULL)
        return error_system(err, -errno, "cannot write %s", dataset->export_path);
    fprintf(dataset->export, "# Files of %s each.\n", format_exact_size(dataset->file_bytes).text);
    int status = each_file(dataset, export_name, err);
    bool has_failed = ferror(dataset->export) != 0;
    if ((fclose(dataset->export) != 0 || has_failed) && status == 0)
        return error_system(err, -errno, "cannot write %s", dataset->export_path);
    return status;
}

static int write_marker(const char *path, const char *prefix, const char *request,
                        struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    int length = fd < 0 || (prefix[0] == '\0' && syncfs(fd) < 0)
                     ? -1
                     : dprintf(fd, "%s%s\n", prefix, request);
    int status = length < 0 || ftruncate(fd, length) < 0
                     ? error_system(err, -errno, "cannot write %s", path)
                     : 0;
    if (fd >= 0)
        close(fd);
    return status;
}

static bool is_empty(const char *path)
{
    DIR *folder = opendir(path);
    unsigned count = 0;
    while (folder != NULL && count <= 2 && readdir(folder) != NULL)
        count++;
    if (folder != NULL)
        closedir(folder);
    return count <= 2;
}

static int build(struct dataset *dataset, const char *request, struct error *err)
{
    char marker[PATH_MAX];
    char found[256] = "";
    if (path_format(marker, err, "%s/" MARKER, dataset->root) < 0)
        return error_code(err);
    FILE *file = fopen(marker, "re");
    if (file != NULL && fgets(found, sizeof(found), file) != NULL)
        found[strcspn(found, "\n")] = '\0';
    if (file != NULL)
        fclose(file);
    if (strcmp(found, request) == 0) {
        diag_info("%s already holds %s", dataset->root, request);
        return 0;
    }
    bool was_begun =
        strncmp(found, BEGUN, strlen(BEGUN)) == 0 && strcmp(found + strlen(BEGUN), request) == 0;
    if (!was_begun && !is_empty(dataset->root))
        return error_set(err, -ECONFLICT, "%s already holds %s; give a new or empty folder",
                         dataset->root, found[0] != '\0' ? found : "other files");
    if (write_marker(marker, BEGUN, request, err) < 0 || each_file(dataset, make_file, err) < 0 ||
        write_marker(marker, "", request, err) < 0)
        return error_code(err);
    diag_info("%s now holds %s", dataset->root, request);
    return 0;
}

static int create(struct dataset *dataset, const char *folder, struct error *err)
{
    char request[256];
    char path[PATH_MAX];
    if (path_format(path, err, "%s/", folder) < 0)
        return error_code(err);
    make_parents(path);
    if (realpath(path, dataset->root) == NULL)
        return error_system(err, -errno, "cannot make the folder %s", folder);
    if (dataset->manifest != NULL && each_file(dataset, sum_name, err) < 0)
        return error_code(err);
    text_format(request, sizeof(request), "%" PRIu64 " files of %s, ",
                dataset->manifest != NULL ? dataset->count : dataset->files,
                format_exact_size(dataset->file_bytes).text);
    if (dataset->manifest != NULL)
        text_append(request, sizeof(request), "from manifest %08" PRIx32, dataset->checksum);
    else
        text_append(request, sizeof(request), "%" PRIu64 " deep and %" PRIu64 " wide",
                    dataset->depth, dataset->width);
    if (build(dataset, request, err) < 0)
        return error_code(err);
    return dataset->export_path != NULL ? export(dataset, err) : 0;
}

static int take_flag(struct dataset *dataset, int flag, struct error *err)
{
    dataset->has_shape |= flag <= FLAG_FILES;
    switch (flag) {
    case FLAG_DEPTH:
        return flags_count("--dir-depth", optarg, 0, DEPTH_MAX, &dataset->depth, err);
    case FLAG_WIDTH:
        return flags_count("--dir-width", optarg, 1, COUNT_MAX, &dataset->width, err);
    case FLAG_FILES:
        return flags_count("--total-files", optarg, 1, COUNT_MAX, &dataset->files, err);
    case FLAG_SIZE:
        return parse_size(optarg, &dataset->file_bytes, err) < 0 ? error_prefix(err, "--file-size")
                                                                 : 0;
    default:
        *(flag == FLAG_MANIFEST ? &dataset->manifest : &dataset->export_path) = optarg;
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
    struct dataset dataset = { .depth = 2, .width = 4, .files = 1000, .file_bytes = 64 * KIB };
    struct error err;
    for (int flag = 0; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag < FLAG_OWN)
            return flags_finish(flag, argv, usage);
        if (take_flag(&dataset, flag, &err) < 0)
            return error_report(&err, EXIT_USAGE);
    }
    if (argc - optind != 2 || strcmp(argv[optind], "create") != 0 || argv[optind + 1][0] == '\0')
        return flags_mistake("write \"weir dataset create DIR\"");
    if (dataset.manifest == NULL && pow((double)dataset.width, (double)dataset.depth) > COUNT_MAX)
        return flags_mistake("that is over %d folders; lower --dir-depth or --dir-width",
                             COUNT_MAX);
    if (dataset.manifest != NULL && dataset.export_path != NULL &&
        path_is_same_file(dataset.manifest, dataset.export_path))
        return flags_mistake("--export-manifest would replace --manifest; give another file");
    if (dataset.manifest != NULL && dataset.has_shape)
        diag_warning("the manifest overrides --dir-depth, --dir-width and --total-files");
    dataset.buffer = allocate(MIB, 1);
    int status = create(&dataset, argv[optind + 1], &err);
    free(dataset.buffer);
    return status == 0 ? EXIT_SUCCESS
                       : error_report(&err, status == -ECONFLICT ? EXIT_USAGE : EXIT_FAILURE);
}
