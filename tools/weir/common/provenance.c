#include "weir/common/provenance.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/moment.h"
#include "daemon/allocate.h"

#define HIDDEN "***"

static struct {
    struct build build;
    struct time_text date;
    json_t *command;
} own = { .build = { "", "", "" } };

/* No flag takes a secret, but people put passwords in a URL: before an "@", or in its query. */
static char *without_secrets(const char *word)
{
    size_t size = strlen(word) + 2 * sizeof(HIDDEN);
    char *shown = allocate(size, 1);
    const char *scheme_end = strstr(word, "://");
    if (scheme_end == NULL)
        return text_format(shown, size, "%s", word);
    const char *rest = scheme_end + strlen("://");
    const char *at = strrchr(rest, '@');
    const char *query = strchrnul(rest, '?');
    text_format(shown, size, "%.*s%s", (int)(rest - word), word, at != NULL ? HIDDEN : "");
    if (at != NULL && at > query)
        return shown; /* nobody can tell which part is the secret */
    rest = at != NULL ? at : rest;
    text_append(shown, size, "%.*s%s", (int)(query - rest), rest, *query == '?' ? "?" HIDDEN : "");
    return shown;
}

static bool needs_quotes(const char *word)
{
    for (const char *at = word; *at != '\0'; at++)
        if (!isalnum((unsigned char)*at) && strchr("%+,-./:=@_", *at) == NULL)
            return true;
    return word[0] == '\0';
}

/* Whether it is UTF-8, and has no line end or other control character. */
static bool is_plain_text(const char *word)
{
    json_t *text = json_string(word);
    bool is_plain = text != NULL;
    json_decref(text);
    for (; *word != '\0'; word++)
        is_plain &= !iscntrl((unsigned char)*word);
    return is_plain;
}

/* Writes it as one line of UTF-8, which a shell reads back as the same word. */
static void print_word(const char *word, FILE *out)
{
    bool is_plain = is_plain_text(word);
    if (!needs_quotes(word)) {
        fputs(word, out);
        return;
    }
    fputs(is_plain ? "'" : "$'", out);
    for (const unsigned char *at = (const unsigned char *)word; *at != '\0'; at++)
        if (is_plain && *at == '\'')
            fputs("'\\''", out);
        else if (is_plain || (*at < 127 && *at >= ' ' && *at != '\'' && *at != '\\'))
            fputc(*at, out);
        else
            fprintf(out, "\\%03o", *at);
    fputc('\'', out);
}

void provenance_start(const struct build *build, int argc, char *const argv[])
{
    char *line = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&line, &size);
    ASSERT(out != NULL);
    for (int i = 0; i < argc; i++) {
        char *word = without_secrets(argv[i]);
        fputs(i > 0 ? " " : "", out);
        print_word(word, out);
        free(word);
    }
    fclose(out);
    own.build = *build;
    own.date = format_time_to_second((uint64_t)time(NULL) * SECOND);
    own.command = json_string(line);
    free(line);
}

static const char *if_known(const char *text)
{
    return text[0] != '\0' ? text : NULL;
}

json_t *provenance_build(void)
{
    return json_pack("{ss ss? ss? ss?}", "version", WEIR_VERSION, "commit",
                     if_known(own.build.commit), "compiler", if_known(own.build.compiler), "type",
                     if_known(own.build.type));
}

const char *provenance_date(void)
{
    return own.date.text;
}

json_t *provenance_add(json_t *result)
{
    json_merge(result, json_pack("{ss sO? so}", "date", own.date.text, "command", own.command,
                                 "build", provenance_build()));
    return result;
}

json_t *build_describe(const char *version, const json_t *build)
{
    const char *commit = json_find_text(build, "commit");
    if (!json_is_object(build))
        return json_string(version);
    return json_sprintf("%s (%s%s%s, %s)", version, commit, commit[0] != '\0' ? ", " : "",
                        json_find_text(build, "compiler"), json_find_text(build, "type"));
}
