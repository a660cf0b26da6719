/* Applies a libconfig file. Each value becomes text, and takes the same path as one after -s. */
#include <libconfig.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "conf/mochi.h"
#include "conf/options.h"
#include "conf/sai3.h"
#include "conf/source.h"

#define KEY_NAME_BYTES 256
#define VALUE_BYTES ((size_t)2 * PATH_MAX)

static const char *const examples[] = {
    [OPTION_SWITCH] = "true or false",
    [OPTION_COUNT] = "a whole number, such as 8",
    [OPTION_SIZE] = "a size, such as \"4MiB\"",
    [OPTION_TIME] = "a time in quotes, such as \"250ms\"",
    [OPTION_RATE] = "a rate in quotes, such as \"2GiB/s\"",
    [OPTION_CHOICE] = "a word in quotes",
    [OPTION_TEXT] = "text in quotes",
    [OPTION_LIST] = "text in quotes, or a list such as [\"a\", \"b\"]",
};

static int wrong_type(const struct option_def *option, const char *found, struct error *err)
{
    return error_set(err, -EINVAL, "%s is the wrong type here; write %s", found,
                     examples[option->type]);
}

static int append_scalar(const struct option_def *option, const config_setting_t *setting,
                         char value[VALUE_BYTES], struct error *err)
{
    switch (config_setting_type(setting)) {
    case CONFIG_TYPE_STRING:
        if (!option->holds_paths)
            text_append(value, VALUE_BYTES, "%s", config_setting_get_string(setting));
        else if (config_setting_get_string(setting)[0] != '\0')
            path_list_add(value, VALUE_BYTES, config_setting_get_string(setting));
        else if (option->preset[0] != '\0')
            return error_set(err, -EINVAL, "it is empty; give a path");
        return 0;
    case CONFIG_TYPE_BOOL:
        text_append(value, VALUE_BYTES, "%s", config_setting_get_bool(setting) ? "true" : "false");
        return option_takes_boolean(option) ? 0 : wrong_type(option, value, err);
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64:
        text_append(value, VALUE_BYTES, "%lld", config_setting_get_int64(setting));
        return (option->type == OPTION_TEXT && !option->takes_number) || option->holds_paths
                   ? wrong_type(option, "a number", err)
                   : 0;
    case CONFIG_TYPE_FLOAT:
        return wrong_type(option, "a fraction", err);
    default:
        return wrong_type(option, config_setting_is_group(setting) ? "a group" : "a list", err);
    }
}

static int value_of(const struct option_def *option, const config_setting_t *setting,
                    char value[VALUE_BYTES], struct error *err)
{
    bool is_list = option->type == OPTION_LIST &&
                   (config_setting_is_array(setting) || config_setting_is_list(setting));
    unsigned count = is_list ? (unsigned)config_setting_length(setting) : 1;
    for (unsigned i = 0; i < count; i++) {
        text_append(value, VALUE_BYTES, "%s", i > 0 && !option->holds_paths ? "," : "");
        if (append_scalar(option, is_list ? config_setting_get_elem(setting, i) : setting, value,
                          err) < 0)
            return error_code(err);
    }
    if (strlen(value) == VALUE_BYTES - 1)
        return error_set(err, -E2BIG, "the value is too long; keep it under %zu bytes",
                         VALUE_BYTES);
    return 0;
}

static int apply_group(struct conf *conf, const config_setting_t *group, const char *prefix,
                       const char *path, struct error *err);

static int apply_setting(struct conf *conf, const config_setting_t *setting, const char *prefix,
                         const char *path, struct error *err)
{
    char key[KEY_NAME_BYTES];
    char origin[PATH_MAX];
    char value[VALUE_BYTES] = "";
    text_format(key, sizeof(key), "%s%s%s", prefix, prefix[0] == '\0' ? "" : ".",
                config_setting_name(setting));
    text_format(origin, sizeof(origin), "%s:%u", path, config_setting_source_line(setting));
    const struct option_def *option = option_find(key);
    if (option == NULL && config_setting_is_group(setting))
        return apply_group(conf, setting, key, path, err);
    if (option != NULL && value_of(option, setting, value, err) < 0)
        return error_prefix(err, "%s: %s", origin, key);
    return conf_set(conf, key, value, origin, err);
}

static int apply_group(struct conf *conf, const config_setting_t *group, const char *prefix,
                       const char *path, struct error *err)
{
    for (unsigned i = 0; i < (unsigned)config_setting_length(group); i++)
        if (apply_setting(conf, config_setting_get_elem(group, i), prefix, path, err) < 0)
            return error_code(err);
    return 0;
}

static int syntax_error(const config_t *config, const char *path, const char *text,
                        struct error *err)
{
    const char *cause = config_error_text(config);
    for (int line = 1; line < config_error_line(config) && *text != '\0'; text++)
        line += *text == '\n';
    text += strspn(text, " \t");
    int length = (int)min_u64(strcspn(text, "\r\n"), 120);
    const char *remedy =
        strstr(cause, "duplicate") != NULL
            ? "give each group and key once in a file"
            : "write group = { key = value; }; with words, paths and values that "
              "hold a space in straight double quotes; a YAML file's name must end in .yaml";
    if (length == 0)
        return error_set(err, -EINVAL, "%s:%d: the file ends too soon; close each { with }", path,
                         config_error_line(config));
    return error_set(err, -EINVAL, "%s:%d: %s at: %.*s (%s)", path, config_error_line(config),
                     cause, length, text, remedy);
}

static int apply_text(struct conf *conf, const char *path, const char *raw, struct error *err)
{
    char *text = NULL;
    if (source_rewrite(path, raw, &text, err) < 0)
        return error_code(err);
    config_t config;
    config_init(&config);
    int status = config_read_string(&config, text) == CONFIG_TRUE
                     ? apply_group(conf, config_root_setting(&config), "", path, err)
                     : syntax_error(&config, path, raw, err);
    config_destroy(&config);
    free(text);
    return status;
}

int conf_load_file(struct conf *conf, const char *path, struct error *err)
{
    char *raw = NULL;
    if (source_read(path, "configuration file", SOURCE_BYTES_MAX, &raw, err) < 0)
        return error_code(err);
    int status = (!mochi_is_named(path) ? apply_text
                  : sai3_is_in(raw)     ? sai3_apply
                                        : mochi_apply)(conf, path, raw, err);
    free(raw);
    return status;
}
