/* A configuration as a libconfig file. */
#include <libconfig.h>
#include <string.h>

#include "base/path.h"
#include "conf/options.h"

/* Makes the groups on the way. `name` is left at the key's last word. */
static config_setting_t *group_of(config_t *config, const char **name)
{
    config_setting_t *group = config_root_setting(config);
    for (const char *dot = NULL; (dot = strchr(*name, '.')) != NULL; *name = dot + 1) {
        char word[64];
        text_format(word, sizeof(word), "%.*s", (int)(dot - *name), *name);
        config_setting_t *inner = config_setting_get_member(group, word);
        group = inner != NULL ? inner : config_setting_add(group, word, CONFIG_TYPE_GROUP);
    }
    return group;
}

static void add_paths(config_setting_t *group, const char *name, const char *list)
{
    bool is_one = path_list_count(list) == 1;
    config_setting_t *setting =
        config_setting_add(group, name, is_one ? CONFIG_TYPE_STRING : CONFIG_TYPE_ARRAY);
    for (char path[PATH_MAX]; path_list_next(&list, path);)
        if (is_one)
            config_setting_set_string(setting, path);
        else
            config_setting_set_string_elem(setting, -1, path);
}

static void add_option(config_t *config, const struct option_def *option, const struct conf *conf)
{
    const char *name = option->name;
    config_setting_t *group = group_of(config, &name);
    struct quantity room;
    const char *text = option_format(option, conf, &room);
    if (option_is_boolean(option, conf))
        config_setting_set_bool(config_setting_add(group, name, CONFIG_TYPE_BOOL),
                                (int)option_number(option, conf));
    else if (option->type == OPTION_COUNT && text != option->word)
        config_setting_set_int(config_setting_add(group, name, CONFIG_TYPE_INT),
                               (int)option_number(option, conf));
    else if (option->holds_paths)
        add_paths(group, name, text);
    else
        config_setting_set_string(config_setting_add(group, name, CONFIG_TYPE_STRING), text);
}

/* To set one of these, even to its default, is to ask for generated data. */
static bool asks_to_generate(const struct option_def *option)
{
    return strcmp(option->name, "sender.input") == 0 ||
           strcmp(option->name, "pipeline.total_data_bytes") == 0;
}

void conf_print(const struct conf *conf, bool with_defaults, FILE *out)
{
    config_t config;
    config_init(&config);
    config_set_options(&config, CONFIG_OPTION_SEMICOLON_SEPARATORS);
    for (const struct option_def *option = options; option < options + option_count; option++) {
        struct quantity room;
        if (conf_is_set(conf, option->name) || (with_defaults && !asks_to_generate(option)))
            add_option(&config, option, conf);
        else if (with_defaults)
            fprintf(out, "# %s is not set; \"weir run\" takes \"%s\"\n", option->name,
                    option_format(option, conf, &room));
    }
    config_write(&config, out);
    config_destroy(&config);
}
