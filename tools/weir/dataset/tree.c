#include "weir/dataset/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/diag.h"
#include "base/units.h"
#include "daemon/allocate.h"
#include "payload/dataset/listing.h"
#include "payload/generator.h"
#include "weir/common/provenance.h"

#define MARKER ".weir-dataset"
#define BEGUN "begun: "

struct tree {
    struct tree_options wanted;
    char root[PATH_MAX];
    /* Of a pass over its files. */
    uint64_t count;
    uint32_t checksum;
    uint8_t *buffer;
    FILE *export;
};

typedef int visit_fn(struct tree *tree, char *path, struct error *err);

static int each_by_shape(struct tree *tree, visit_fn *visit, struct error *err)
{
    uint64_t leaves = (uint64_t)round(pow((double)tree->wanted.width, (double)tree->wanted.depth));
    for (; tree->count < tree->wanted.files; tree->count++) {
        char name[PATH_MAX] = "";
        char path[PATH_MAX];
        uint64_t leaf = tree->count * leaves / tree->wanted.files;
        for (uint64_t level = 0, below = leaves; level < tree->wanted.depth; level++) {
            below /= tree->wanted.width;
            text_append(name, sizeof(name), "dir-%" PRIu64 "/", leaf / below % tree->wanted.width);
        }
        if (path_format(path, err, "%s/%sfile-%07" PRIu64, tree->root, name, tree->count) < 0 ||
            visit(tree, path, err) < 0)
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
static int each_in_manifest(struct tree *tree, visit_fn *visit, struct error *err)
{
    struct sender_conf conf = { .input = tree->root, .manifest = tree->wanted.manifest };
    struct listing *listing = allocate(1, sizeof(*listing));
    char name[PATH_MAX] = MARKER;
    char path[PATH_MAX];
    int status = open_listing(listing, &conf, err);
    for (int more = 1; status == 0 && more > 0; memcpy(name, listing->name, sizeof(name))) {
        more = listing_next(listing, err);
        status = more < 0 ? more : path_format(path, err, "%s/%s", tree->root, name);
        if (status < 0 || strcmp(name, MARKER) == 0 ||
            (more > 0 && path_is_under(listing->name, name)))
            continue;
        status = visit(tree, path, err);
        tree->count++;
    }
    listing_close(listing);
    free(listing);
    return status;
}

static int each_file(struct tree *tree, visit_fn *visit, struct error *err)
{
    tree->count = 0;
    return tree->wanted.manifest != NULL ? each_in_manifest(tree, visit, err)
                                         : each_by_shape(tree, visit, err);
}

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, ACCESSPERMS);
    }
}

static int make_file(struct tree *tree, char *path, struct error *err)
{
    uint64_t offset = tree->count * align_up(tree->wanted.file_bytes, BLOCK_BYTES);
    FILE *file = fopen(path, "we");
    if (file == NULL) {
        make_parents(path);
        file = fopen(path, "we");
    }
    if (file == NULL)
        return error_system(err, -errno, "cannot write %s", path);
    for (uint64_t done = 0; done < tree->wanted.file_bytes && !ferror(file); done += MIB) {
        uint64_t bytes = min_u64(MIB, tree->wanted.file_bytes - done);
        generator_fill(tree->buffer, offset + done, bytes);
        fwrite(tree->buffer, 1, bytes, file);
    }
    bool has_failed = ferror(file) != 0;
    return fclose(file) != 0 || has_failed ? error_system(err, -errno, "cannot write %s", path) : 0;
}

static int sum_name(struct tree *tree, char *path, struct error *err)
{
    const char *name = path + strlen(tree->root);
    tree->checksum = checksum_extend(tree->checksum, name, strlen(name));
    return 0;
}

static int export_name(struct tree *tree, char *path, struct error *err)
{
    if (strpbrk(path, "\r\n") != NULL)
        return error_set(err, -EINVAL,
                         "a manifest cannot name %s; use a folder with no line end in its path",
                         path);
    fprintf(tree->export, "%s\n", path);
    return 0;
}

static void print_provenance(FILE *manifest)
{
    json_t *own = provenance_add(json_object());
    json_t *build = build_describe(WEIR_VERSION, json_find(own, "build"));
    fprintf(manifest, "# Made on %s by Weir %s with: %s\n", json_find_text(own, "date"),
            json_string_value(build), json_find_text(own, "command"));
    json_decref(build);
    json_decref(own);
}

static int export(struct tree *tree, struct error *err)
{
    tree->export = fopen(tree->wanted.export_path, "we");
    if (tree->export == NULL)
        return error_system(err, -errno, "cannot write %s", tree->wanted.export_path);
    fprintf(tree->export, "# Files of %s each.\n", format_exact_size(tree->wanted.file_bytes).text);
    print_provenance(tree->export);
    int status = each_file(tree, export_name, err);
    bool has_failed = ferror(tree->export) != 0;
    if ((fclose(tree->export) != 0 || has_failed) && status == 0)
        return error_system(err, -errno, "cannot write %s", tree->wanted.export_path);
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

static int build(struct tree *tree, const char *request, struct error *err)
{
    char marker[PATH_MAX];
    char found[256] = "";
    if (path_format(marker, err, "%s/" MARKER, tree->root) < 0)
        return error_code(err);
    FILE *file = fopen(marker, "re");
    if (file != NULL && fgets(found, sizeof(found), file) != NULL)
        found[strcspn(found, "\n")] = '\0';
    if (file != NULL)
        fclose(file);
    if (strcmp(found, request) == 0) {
        diag_info("%s already holds %s", tree->root, request);
        return 0;
    }
    bool was_begun =
        strncmp(found, BEGUN, strlen(BEGUN)) == 0 && strcmp(found + strlen(BEGUN), request) == 0;
    if (!was_begun && !is_empty(tree->root))
        return error_set(err, -ERROR_CONFLICT, "%s already holds %s; give a new or empty folder",
                         tree->root, found[0] != '\0' ? found : "other files");
    if (write_marker(marker, BEGUN, request, err) < 0 || each_file(tree, make_file, err) < 0 ||
        write_marker(marker, "", request, err) < 0)
        return error_code(err);
    diag_info("%s now holds %s", tree->root, request);
    return 0;
}

static int create(struct tree *tree, const char *folder, struct error *err)
{
    char request[256];
    char path[PATH_MAX];
    if (path_format(path, err, "%s/", folder) < 0)
        return error_code(err);
    make_parents(path);
    if (realpath(path, tree->root) == NULL)
        return error_system(err, -errno, "cannot make the folder %s", folder);
    if (tree->wanted.manifest != NULL && each_file(tree, sum_name, err) < 0)
        return error_code(err);
    text_format(request, sizeof(request), "%" PRIu64 " files of %s, ",
                tree->wanted.manifest != NULL ? tree->count : tree->wanted.files,
                format_exact_size(tree->wanted.file_bytes).text);
    if (tree->wanted.manifest != NULL)
        text_append(request, sizeof(request), "from manifest %08" PRIx32, tree->checksum);
    else
        text_append(request, sizeof(request), "%" PRIu64 " deep and %" PRIu64 " wide",
                    tree->wanted.depth, tree->wanted.width);
    if (build(tree, request, err) < 0)
        return error_code(err);
    return tree->wanted.export_path != NULL ? export(tree, err) : 0;
}

int tree_create(const struct tree_options *wanted, const char *folder, struct error *err)
{
    struct tree tree = { .wanted = *wanted, .buffer = allocate(MIB, 1) };
    int status = create(&tree, folder, err);
    free(tree.buffer);
    return status;
}
