#include "payload/dataset/listing.h"

#include <ctype.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "payload/dataset/item.h"
#include "reactor/workers.h"

int listing_add_context(const struct listing *listing, struct error *err)
{
    if (listing->manifest == NULL)
        return error_code(err);
    return error_prefix(err, "%s:%" PRIu64, listing->conf->manifest, listing->line);
}

/* Makes a path absolute and plain by its text alone. The root of the file system is "". */
static int join(char out[PATH_MAX], const char *base, const char *path, struct error *err)
{
    size_t used = path[0] == '/' || strcmp(base, "/") == 0 ? 0 : strlen(base);
    memcpy(out, base, used);
    for (size_t length = 0; *path != '\0'; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && path[0] == '.' && path[1] == '.') {
            while (used > 0 && out[--used] != '/')
                continue;
        } else if (used + length + 2 > PATH_MAX) {
            return error_set(err, -ENAMETOOLONG, "the path is too long; use a shorter one");
        } else if (length > 1 || (length == 1 && path[0] != '.')) {
            out[used++] = '/';
            memcpy(out + used, path, length);
            used += length;
        }
    }
    out[used] = '\0';
    return 0;
}

/* Returns 1 with a line, or 0 at the end. Of a line that is too long, the rest is dropped. */
static int read_line(FILE *file, char line[PATH_MAX], struct error *err)
{
    size_t length = 0;
    int byte = 0;
    while ((byte = getc_unlocked(file)) != EOF && byte != '\n' && byte != '\r') {
        if (byte == '\0')
            return error_set(err, -EILSEQ,
                             "this is not plain text; save a path on each line, as UTF-8");
        if (length == PATH_MAX - 1 && line[0] != '#')
            return error_set(err, -ENAMETOOLONG, "the line is too long; put one path on each");
        if (length < PATH_MAX - 1)
            line[length++] = (char)byte;
    }
    if (byte == '\r' && (byte = getc_unlocked(file)) != '\n')
        ungetc(byte, file);
    line[length] = '\0';
    if (ferror(file) || workers_interrupted())
        return error_system(err, workers_interrupted() ? -ECANCELED : -errno, "cannot read it");
    return byte != EOF || length > 0;
}

/* Editors leave blanks at the end of a line. They stay as far as a file has them in its name. */
static int resolve_line(const struct listing *listing, char *text, char path[PATH_MAX],
                        struct error *err)
{
    struct stat status;
    char *end = text + strlen(text);
    while (join(path, listing->base, text, err) == 0) {
        if (!isblank((unsigned char)end[-1]) || lstat(path, &status) == 0)
            return 1;
        *--end = '\0';
    }
    return listing_add_context(listing, err);
}

/* Returns 1 with the manifest's next path, made absolute, or 0 at the end. */
static int read_path(struct listing *listing, char path[PATH_MAX], struct error *err)
{
    char line[PATH_MAX];
    int status = 0;
    for (listing->line++; (status = read_line(listing->manifest, line, err)) > 0; listing->line++) {
        char *text = line + (listing->line == 1 ? text_mark_bytes(line) : 0);
        char first = text[strspn(text, " \t")];
        if (first != '\0' && first != '#')
            return resolve_line(listing, text, path, err);
    }
    return status < 0 ? listing_add_context(listing, err) : 0;
}

/* The deepest folder that holds, or is, everything in the manifest. */
static int find_common_root(struct listing *listing, struct error *err)
{
    char path[PATH_MAX];
    char *root = listing->root;
    int status = read_path(listing, root, err);
    if (status > 0 && root[0] != '\0' && !path_is_folder(root))
        *strrchr(root, '/') = '\0';
    while (status > 0 && (status = read_path(listing, path, err)) > 0)
        while (!path_is_under(path, root))
            *strrchr(root, '/') = '\0';
    rewind(listing->manifest);
    listing->line = 0;
    return status;
}

static int open_manifest(struct listing *listing, struct error *err)
{
    const struct sender_conf *conf = listing->conf;
    char copy[PATH_MAX];
    bool has_root = strcmp(conf->input, "generate") != 0;
    const char *base =
        has_root ? conf->input : dirname(text_format(copy, sizeof(copy), "%s", conf->manifest));
    listing->manifest = fopen(conf->manifest, "re");
    if (listing->manifest == NULL || realpath(base, listing->base) == NULL)
        return error_system(err, -errno, "cannot read %s", conf->manifest);
    if (has_root ? join(listing->root, "", listing->base, err) < 0
                 : find_common_root(listing, err) < 0)
        return error_code(err);
    return join(listing->alias, "", has_root && conf->input[0] == '/' ? conf->input : listing->root,
                err);
}

/* What lies in a folder that is excluded is so too. */
static bool is_line_excluded(struct listing *listing, const char *path)
{
    char *name = listing->name;
    struct stat status;
    if (listing->exclusions == NULL)
        return false;
    for (char *slash = name; (slash = strchr(slash, '/')) != NULL; slash++) {
        *slash = '\0';
        bool is_excluded = exclusions_match(listing->exclusions, name, true);
        *slash = '/';
        if (is_excluded)
            return true;
    }
    return exclusions_match(listing->exclusions, name, true) &&
           (exclusions_match(listing->exclusions, name, false) ||
            (lstat(path, &status) == 0 && S_ISDIR(status.st_mode)));
}

static int next_in_manifest(struct listing *listing, struct error *err)
{
    char path[PATH_MAX];
    int status = 0;
    while ((status = read_path(listing, path, err)) > 0) {
        const char *root = path_is_under(path, listing->root) ? listing->root : listing->alias;
        if (!path_is_under(path, root)) {
            error_format(err, -EINVAL, "%s is outside %s; list only what is in that folder", path,
                         listing->root);
            return listing_add_context(listing, err);
        }
        if (path[strlen(root)] == '\0')
            continue;
        text_format(listing->name, sizeof(listing->name), "%s", path + strlen(root) + 1);
        if (!is_line_excluded(listing, path))
            return 1;
        listing->has_excluded = true;
    }
    if (status == 0 && listing->count == 0 && !listing->has_excluded)
        return error_set(err, -ENODATA, "%s lists no file; put a path on each line",
                         listing->conf->manifest);
    return status;
}

static int by_name(const FTSENT **one, const FTSENT **other)
{
    return strcmp((*one)->fts_name, (*other)->fts_name);
}

static int next_in_folder(struct listing *listing, struct error *err)
{
    size_t skipped = strcmp(listing->root, "/") == 0 ? 1 : strlen(listing->root) + 1;
    FTSENT *entry = NULL;
    for (errno = 0; (entry = fts_read(listing->fts)) != NULL; errno = 0) {
        bool has_failed = entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR;
        if (has_failed && entry->fts_level == 0)
            return error_system(err, -entry->fts_errno, "cannot read %s", entry->fts_path);
        if (entry->fts_level == 0 || entry->fts_info == FTS_DP)
            continue;
        if (exclusions_match(listing->exclusions, entry->fts_path + skipped,
                             entry->fts_info == FTS_D)) {
            fts_set(listing->fts, entry, FTS_SKIP);
            continue;
        }
        if (entry->fts_level == 1 &&
            strncmp(entry->fts_name, PARTIAL_PREFIX, strlen(PARTIAL_PREFIX)) == 0)
            return error_set(err, -EBUSY,
                             "%s is from a receiver that has not finished; let it finish, or "
                             "remove that folder",
                             entry->fts_path);
        listing->code = has_failed ? -entry->fts_errno : 0;
        return path_format(listing->name, err, "%s", entry->fts_path + skipped) < 0
                   ? error_code(err)
                   : 1;
    }
    return errno == 0 ? 0 : error_system(err, -errno, "cannot read %s", listing->root);
}

int listing_next(struct listing *listing, struct error *err)
{
    int status = listing->manifest != NULL ? next_in_manifest(listing, err)
                 : listing->fts != NULL    ? next_in_folder(listing, err)
                                           : listing->count == 0;
    listing->count += status > 0;
    return status;
}

static int add_patterns(struct exclusion **list, const char *patterns, struct error *err)
{
    for (char pattern[PATH_MAX]; path_list_next(&patterns, pattern);)
        if (exclusions_add(list, pattern, err) < 0)
            return error_code(err);
    return 0;
}

static int add_lines(struct exclusion **list, const char *path, struct error *err)
{
    char line[PATH_MAX];
    uint64_t number = 1;
    int status = 0;
    if (path == NULL || path[0] == '\0')
        return 0;
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return error_system(err, -errno, "cannot read %s", path);
    for (; (status = read_line(file, line, err)) > 0; number++) {
        const char *text = line + (number == 1 ? text_mark_bytes(line) : 0);
        char first = text[strspn(text, " \t")];
        if (first != '#' && first != ';' && (status = exclusions_add(list, text, err)) < 0)
            break;
    }
    fclose(file);
    return status < 0 ? error_prefix(err, "%s:%" PRIu64, path, number) : 0;
}

int listing_check_exclusions(const struct conf *conf, struct error *err)
{
    struct exclusion *list = NULL;
    const char *key = add_patterns(&list, conf->sender.exclude, err) < 0     ? "sender.exclude"
                      : add_lines(&list, conf->sender.exclude_file, err) < 0 ? "sender.exclude_file"
                                                                             : NULL;
    exclusions_free(&list);
    return key != NULL ? conf_blame(conf, key, err) : 0;
}

int listing_open(struct listing *listing, const struct sender_conf *conf, struct error *err)
{
    *listing = (struct listing){ .conf = conf };
    if (add_patterns(&listing->exclusions, conf->exclude, err) < 0 ||
        add_lines(&listing->exclusions, conf->exclude_file, err) < 0)
        return error_code(err);
    if (conf->manifest[0] != '\0')
        return open_manifest(listing, err);
    if (realpath(conf->input, listing->root) == NULL)
        return error_system(err, -errno, "cannot read %s", conf->input);
    listing->is_single = !path_is_folder(listing->root);
    if (listing->is_single) {
        char *slash = strrchr(listing->root, '/');
        text_format(listing->name, sizeof(listing->name), "%s", slash + 1);
        *slash = '\0';
        return 0;
    }
    char *const roots[] = { listing->root, NULL };
    listing->fts = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, by_name);
    /* This passes the root. Before a first read, glibc's fts_close() uses a field that is unset. */
    if (listing->fts != NULL && fts_read(listing->fts) != NULL)
        return 0;
    return error_system(err, -errno, "cannot read %s", conf->input);
}

void listing_close(struct listing *listing)
{
    if (listing->fts != NULL)
        fts_close(listing->fts);
    if (listing->manifest != NULL)
        fclose(listing->manifest);
    exclusions_free(&listing->exclusions);
    listing->fts = NULL;
    listing->manifest = NULL;
}
