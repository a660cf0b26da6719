/* An option's value, between text and its field in struct conf. */
#include <string.h>
#include <strings.h>

#include "base/units.h"
#include "conf/options.h"

_Static_assert(sizeof(enum transfer_mode) == sizeof(uint32_t), "a choice is stored like a count");

static struct quantity format_count(uint64_t count)
{
    struct quantity out;
    text_format(out.text, sizeof(out.text), "%" PRIu64, count);
    return out;
}

static const struct {
    int (*parse)(const char *text, uint64_t *value, struct error *err);
    struct quantity (*format)(uint64_t value);
} number_types[] = {
    [OPTION_COUNT] = { parse_count, format_count },
    [OPTION_SIZE] = { parse_size, format_exact_size },
    [OPTION_TIME] = { parse_duration, format_exact_duration },
    [OPTION_RATE] = { parse_rate, format_exact_rate },
};

struct quantity option_format_number(const struct option_def *option, uint64_t value)
{
    return number_types[option->type].format(value);
}

static int parse_number(const struct option_def *option, const char *text, uint64_t *value,
                        struct error *err)
{
    if (option->word != NULL && strcasecmp(text, option->word) == 0) {
        *value = option->word_value;
        return 0;
    }
    if (number_types[option->type].parse(text, value, err) < 0)
        return error_code(err);
    if (*value < option->min || *value > option->max)
        return error_set(err, -ERANGE, "%s is out of range; use %s to %s", text,
                         number_types[option->type].format(option->min).text,
                         number_types[option->type].format(option->max).text);
    return 0;
}

static int parse_choice(const char *const *choices, const char *text, uint64_t *value,
                        struct error *err)
{
    for (*value = 0; choices[*value] != NULL; ++*value)
        if (strcasecmp(text, choices[*value]) == 0)
            return 0;
    error_format(err, -EINVAL, "\"%.200s\" is not a choice here; use", text);
    for (const char *const *word = choices; *word != NULL; word++)
        text_append(err->text, sizeof(err->text), "%s %s",
                    word == choices   ? ""
                    : word[1] == NULL ? " or"
                                      : ",",
                    *word);
    return error_code(err);
}

int option_parse_share(const char *text, struct share *share, struct error *err)
{
    char first[32];
    uint64_t number = 0;
    uint64_t count = 0;
    const char *slash = strchr(text, '/');
    *share = (struct share){ 0 };
    if (text[0] == '\0')
        return 0;
    if (slash == NULL ||
        parse_count(text_format(first, sizeof(first), "%.*s", (int)(slash - text), text), &number,
                    err) < 0 ||
        parse_count(slash + 1, &count, err) < 0 || number < 1 || number > count ||
        count > SENDERS_MAX)
        return error_set(err, -EINVAL,
                         "\"%.200s\" is no part; write \"2/4\" for the second of four, from 1 and "
                         "of at most %d",
                         text, SENDERS_MAX);
    *share = (struct share){ (uint32_t)number - 1, (uint32_t)count };
    return 0;
}

/* `words` are what else the key takes. */
static int parse_place_in_time(const char *text, const char *verb, const char *words,
                               struct moment *time, struct error *err)
{
    int status = moment_parse(text, time, err);
    if (status != -ENOMSG)
        return status;
    return error_set(
        err, -EINVAL,
        "\"%.200s\" is not a place to %s; use %s, a message's position, a time such as "
        "2024-05-01T14:30:00Z, or an age such as -10min",
        text, verb, words);
}

int option_parse_until(const char *text, struct until_conf *until, struct error *err)
{
    *until = (struct until_conf){ .position = UINT64_MAX };
    if (strcasecmp(text, "never") == 0 || parse_count(text, &until->position, err) == 0)
        return 0;
    until->position = UINT64_MAX;
    return parse_place_in_time(text, "stop", "never, now", &until->time, err);
}

int option_parse_from(const char *text, struct from_conf *from, struct error *err)
{
    uint64_t point = 0;
    *from = (struct from_conf){ .point = FROM_POSITION };
    if (parse_count(text, &from->position, err) == 0)
        return 0;
    if (strcasecmp(text, "oldest") == 0) {
        *from = (struct from_conf){ .point = FROM_START, .position = POSITION_OLDEST };
        return 0;
    }
    from->position = 0;
    if (parse_choice(starting_point_names, text, &point, err) < 0)
        return parse_place_in_time(text, "start", "resume, start, oldest, end", &from->time, err);
    *from = (struct from_conf){ .point = (enum starting_point)point };
    return 0;
}

int option_parse_rotation(const char *text, struct rotation_conf *rotation, struct error *err)
{
    *rotation = (struct rotation_conf){ UNLIMITED, FOREVER };
    for (const char *at = text; *at != '\0'; at += *at == ',') {
        char item[64];
        uint64_t value = 0;
        size_t length = strcspn(at, ",");
        text_format(item, sizeof(item), "%.*s", (int)min_u64(length, sizeof(item)), at);
        at += length;
        uint64_t *limit = parse_size(item, &value, err) == 0       ? &rotation->bytes
                          : parse_duration(item, &value, err) == 0 ? &rotation->age_ns
                                                                   : NULL;
        if (limit == NULL || value == 0 || *limit != UINT64_MAX)
            return error_set(err, -EINVAL,
                             "\"%.200s\" is not a limit for a file; write a size such as \"4GiB\", "
                             "a time such as \"10min\", or a list of both",
                             text);
        *limit = value;
    }
    return 0;
}

int option_store(const struct option_def *option, struct conf *conf, const char *text,
                 struct error *err)
{
    static const char *const switch_words[] = { "false", "true", NULL };
    void *field = (char *)conf + option->offset;
    if (option->type == OPTION_TEXT || option->type == OPTION_LIST) {
        if (option->check != NULL && option->check(text, err) < 0)
            return error_code(err);
        *(const char **)field = text;
        return 0;
    }

    uint64_t value = 0;
    const char *const *choices = option->type == OPTION_SWITCH ? switch_words : option->choices;
    if ((choices != NULL ? parse_choice(choices, text, &value, err)
                         : parse_number(option, text, &value, err)) < 0)
        return error_code(err);
    if (option->type == OPTION_SWITCH)
        *(bool *)field = value != 0;
    else if (option->type == OPTION_COUNT || option->type == OPTION_CHOICE)
        *(uint32_t *)field = (uint32_t)value;
    else
        *(uint64_t *)field = value;
    return 0;
}

uint64_t option_number(const struct option_def *option, const struct conf *conf)
{
    const void *field = (const char *)conf + option->offset;
    if (option->type == OPTION_SWITCH)
        return *(const bool *)field;
    if (option->type == OPTION_COUNT || option->type == OPTION_CHOICE)
        return *(const uint32_t *)field;
    return *(const uint64_t *)field;
}

bool option_takes_boolean(const struct option_def *option)
{
    return option->type == OPTION_SWITCH ||
           (option->type == OPTION_CHOICE && strcmp(option->choices[0], "false") == 0);
}

bool option_is_boolean(const struct option_def *option, const struct conf *conf)
{
    return option_takes_boolean(option) && option_number(option, conf) <= 1;
}

const char *option_text(const struct option_def *option, const struct conf *conf)
{
    if (option->type == OPTION_CHOICE)
        return option->choices[option_number(option, conf)];
    return *(const char *const *)(const void *)((const char *)conf + option->offset);
}

const char *option_format(const struct option_def *option, const struct conf *conf,
                          struct quantity *room)
{
    if (option->type == OPTION_CHOICE || option->type == OPTION_TEXT || option->type == OPTION_LIST)
        return option_text(option, conf);
    uint64_t value = option_number(option, conf);
    if (option->type == OPTION_SWITCH)
        return value != 0 ? "true" : "false";
    if (option->word != NULL && value == option->word_value)
        return option->word;
    *room = option_format_number(option, value);
    return room->text;
}
