#include "libweir/settings.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static int set_option(struct conf *conf, const char *key, const char *value, struct error *err)
{
    return value != NULL ? conf_set(conf, key, value, "the program", err) : 0;
}

static int assign(struct conf *conf, const char *setting, struct error *err)
{
    char key[128];
    size_t length = strcspn(setting, "=");
    if (setting[length] == '\0')
        return error_set(err, -EINVAL, "the setting \"%.200s\" has no value; write KEY=VALUE",
                         setting);
    text_format(key, sizeof(key), "%.*s", (int)min_u64(length, sizeof(key) - 1), setting);
    return set_option(conf, key, setting + length + 1, err);
}

static int make_up_name(struct conf *conf, struct error *err)
{
    uint64_t number = 0;
    char name[64];
    if (getentropy(&number, sizeof(number)) < 0)
        return error_system(err, -errno, "cannot make up a name");
    return set_option(conf, "receiver.name",
                      text_format(name, sizeof(name), "program-%016" PRIx64, number), err);
}

/* The program takes the place of whatever input or output a file of the daemons' names. */
static int apply(struct conf *conf, const struct weir_options *options, struct error *err)
{
    if (options->conf != NULL && conf_load_file(conf, options->conf, err) < 0)
        return error_code(err);
    for (const char *const *setting = options->settings; setting != NULL && *setting != NULL;
         setting++)
        if (assign(conf, *setting, err) < 0)
            return error_code(err);
    if (set_option(conf, "pipeline.stream", options->stream, err) < 0 ||
        set_option(conf, "broker.address", options->address, err) < 0 ||
        set_option(conf, "receiver.name", options->name, err) < 0)
        return error_code(err);
    if (options->role != WEIR_WATCHER && options->role != WEIR_LIST &&
        conf_check_one_stream(conf, err) < 0)
        return error_code(err);
    if (options->role == WEIR_SENDER)
        return set_option(conf, "sender.input", "-", err);
    return options->role == WEIR_RECEIVER || options->role == WEIR_WATCHER
               ? set_option(conf, "receiver.output", "-", err)
               : 0;
}

int settings_read(struct conf *conf, const struct weir_options *options, bool *is_anonymous,
                  struct error *err)
{
    if (apply(conf, options, err) < 0)
        return error_code(err);
    *is_anonymous = !conf_is_set(conf, "receiver.name");
    if ((*is_anonymous && make_up_name(conf, err) < 0) || conf_finish(conf, err) < 0)
        return error_code(err);
    return conf_load_key(conf, err);
}
