#include "sinkd/template.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "conf/zeromq.h"
#include "daemon/allocate.h"
#include "payload/output.h"

#define PLACEHOLDER "{stream}"

static bool has_placeholder(const char *text)
{
    return strstr(text, PLACEHOLDER) != NULL;
}

/* The length of the folders at the start of a path that are the same for every stream. */
static size_t fixed_bytes(const char *path)
{
    const char *slash = memrchr(path, '/', (size_t)(strstr(path, PLACEHOLDER) - path));
    return slash != NULL ? (size_t)(slash - path) + 1 : 0;
}

static char *expand(const char *prefix, const char *text, const char *stream)
{
    size_t size =
        strlen(prefix) + strlen(text) / strlen(PLACEHOLDER) * NAME_BYTES + strlen(text) + 1;
    char *out = text_format(allocate(size, 1), size, "%s", prefix);
    for (const char *at = NULL; (at = strstr(text, PLACEHOLDER)) != NULL;
         text = at + strlen(PLACEHOLDER))
        text_append(out, size, "%.*s%s", (int)(at - text), text, stream);
    text_append(out, size, "%s", text);
    return out;
}

static char **expand_words(char *const *command, const char *stream)
{
    size_t count = 0;
    while (command[count] != NULL)
        count++;
    char **words = allocate(count + 1, sizeof(*words));
    for (size_t i = 0; i < count; i++)
        words[i] = expand("", command[i], stream);
    return words;
}

void template_expand(struct expansion *expansion, const struct conf *conf, const char *stream)
{
    const char *output = conf->receiver.output;
    /* A stream that is named "discard" must still make a file. */
    bool is_bare = has_placeholder(output) && !zeromq_is_named(output) && fixed_bytes(output) == 0;
    expansion->conf = *conf;
    expansion->output = expand(is_bare ? "./" : "", output, stream);
    expansion->words = conf->command != NULL ? expand_words(conf->command, stream) : NULL;
    expansion->conf.pipeline.stream =
        text_format(expansion->stream, sizeof(expansion->stream), "%s", stream);
    expansion->conf.receiver.output = expansion->output;
    expansion->conf.command = expansion->words;
}

void expansion_destroy(struct expansion *expansion)
{
    for (char **word = expansion->words; word != NULL && *word != NULL; word++)
        free(*word);
    free(expansion->words);
    free(expansion->output);
}

static int make_folder(const char *path, struct error *err)
{
    int fd = mkdir(path, ACCESSPERMS) < 0 && errno != EEXIST
                 ? -1
                 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = fd < 0 ? -errno : file_sync_name(fd, path);
    if (fd >= 0)
        close(fd);
    return status == 0 ? 0 : error_system(err, status, "cannot make the folder %s", path);
}

int template_make_folders(const struct conf *conf, const struct expansion *expansion,
                          struct error *err)
{
    const char *output = conf->receiver.output;
    char path[PATH_MAX];
    if (!has_placeholder(output) || zeromq_is_named(output))
        return 0;
    if (path_format(path, err, "%s", expansion->output) < 0)
        return error_code(err);
    for (char *slash = path + max_u64(fixed_bytes(output), strlen("./"));
         (slash = strchr(slash, '/')) != NULL && slash[1] != '\0'; *slash++ = '/') {
        *slash = '\0';
        if (make_folder(path, err) < 0)
            return error_code(err);
    }
    return 0;
}

static int check_command(char *const *words, struct error *err)
{
    if (has_placeholder(words[0]))
        return error_set(err, -EINVAL,
                         "a stream's name may not choose the program; put " PLACEHOLDER
                         " in one of the command's arguments");
    while (*++words != NULL)
        if (has_placeholder(*words))
            return 0;
    return error_set(err, -EINVAL,
                     "pipeline.stream is a pattern, and the command could not tell its streams "
                     "apart; put " PLACEHOLDER " in one of its arguments");
}

/* As a stream with nothing in its way would be checked, in the folder that must exist already. */
static int check_output(const struct conf *conf, struct error *err)
{
    const char *output = conf->receiver.output;
    char path[PATH_MAX];
    struct conf probe = *conf;
    if (conf->command != NULL)
        return check_command(conf->command, err) < 0 ? error_code(err) : output_check(conf, err);
    if (strcmp(output, "discard") == 0)
        return output_check(conf, err);
    if (!has_placeholder(output) || zeromq_is_named(output)) {
        error_format(err, -EINVAL,
                     "pipeline.stream is a pattern, and %.200s would mix its streams; give a path "
                     "with " PLACEHOLDER " in it, such as \"archive/" PLACEHOLDER ".dat\"",
                     output);
        return conf_blame(conf, "receiver.output", err);
    }
    probe.receiver.output = path;
    if (path_format(path, err, "%.*s" PLACEHOLDER "%s", (int)fixed_bytes(output), output,
                    output[strlen(output) - 1] == '/' ? "/" : "") < 0)
        return conf_blame(conf, "receiver.output", err);
    return output_check(&probe, err);
}

/* Under the default name, any other receiver would finish streams in this one's place. */
static int check_name(const struct conf *conf, struct error *err)
{
    if (!conf_keeps_cursor(&conf->receiver) || conf_is_set(conf, "receiver.name"))
        return 0;
    return error_set(err, -EINVAL,
                     "pipeline.stream is a pattern, and the broker keeps its finished streams "
                     "under the receiver's name; set receiver.name to one that no other receiver "
                     "has, such as \"archive\"");
}

int template_check(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    const struct until_conf until = conf_until(receiver);
    const char *key = conf_from(receiver).point != FROM_RESUME ? "receiver.from"
                      : until.position != UINT64_MAX || until.time.kind != MOMENT_NONE
                          ? "receiver.until"
                          : NULL;
    if (key == NULL || !conf_has_cursor(receiver))
        return check_output(conf, err) < 0 ? error_code(err) : check_name(conf, err);
    error_format(err, -EINVAL,
                 "a pattern takes each stream from its cursor to its end; leave this out, or name "
                 "one stream in pipeline.stream");
    return conf_blame(conf, key, err);
}
