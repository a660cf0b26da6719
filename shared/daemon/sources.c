#include "daemon/sources.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/options.h"
#include "daemon/allocate.h"

void sources_add(struct sources *sources, enum conf_source_kind kind, const char *text)
{
    sources->items = reallocate(sources->items, sources->count + 1, sizeof(*sources->items));
    sources->items[sources->count++] = (struct conf_source){ kind, text };
}

void sources_destroy(struct sources *sources)
{
    free(sources->items);
}

static int apply(const struct conf_source *source, struct conf *conf, struct error *err)
{
    struct stat status;
    if (source->kind == CONF_ASSIGNMENT)
        return conf_assign(conf, source->text, err);
    /* A link that leads nowhere was meant to be read. */
    if (source->kind == CONF_OPTIONAL_FILE && lstat(source->text, &status) < 0 && errno == ENOENT)
        return 0;
    return conf_load_file(conf, source->text, err);
}

static int check_set_keys(const struct sources *sources, const struct conf *conf, struct error *err)
{
    for (size_t i = 0; i < option_count; i++)
        if (sources->must_set[i] && !conf_is_set(conf, options[i].name))
            return error_set(err, -EINVAL,
                             "%s is not set, and its default is not taken here; set it in a "
                             "configuration file. %s",
                             options[i].name, options[i].help);
    return 0;
}

int sources_read(const struct sources *sources, struct conf *conf, struct error *err)
{
    const char *operand = sources->command != NULL ? "-" : sources->file;
    for (size_t i = 0; i < sources->count; i++)
        if (apply(&sources->items[i], conf, err) < 0)
            return error_code(err);
    conf->command = sources->command;
    if ((operand != NULL &&
         conf_set(conf, sources->file_key, operand, "the command line", err) < 0) ||
        check_set_keys(sources, conf, err) < 0 || conf_finish(conf, err) < 0)
        return error_code(err);
    return (sources->role == ROLE_BROKER ? conf_load_broker_keys : conf_load_key)(conf, err);
}

int sources_check_repeatable(const struct sources *sources, struct error *err)
{
    for (size_t i = 0; i < sources->count; i++) {
        const char *path = sources->items[i].text;
        struct stat status;
        if (sources->items[i].kind != CONF_ASSIGNMENT && stat(path, &status) == 0 &&
            !S_ISREG(status.st_mode) && strcmp(path, "/dev/null") != 0)
            return error_set(err, -ESPIPE,
                             "%s is not a plain file, and cannot be read twice; start the broker "
                             "with one that is",
                             path);
    }
    return 0;
}
