/* Makes a manual page from its template and the tables that the programs themselves use. */
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "conf/options.h"
#include "daemon/console.h"
#include "stats/counters.h"

static void print_text(FILE *out, const char *text)
{
    fputs("\\&", out);
    for (; *text != '\0'; text++) {
        if (*text == '-' || *text == '"' || *text == '\\')
            fputs(*text == '-' ? "\\-" : *text == '"' ? "\\(dq" : "\\e", out);
        else
            fputc(*text, out);
    }
    fputc('\n', out);
}

static void print_entry(FILE *out, const char *name, const char *note, const char *help)
{
    fprintf(out, ".TP\n\\fB%s\\fR%s\n", name, note);
    print_text(out, help);
}

static void describe_values(const struct option_def *option, char *out, size_t size)
{
    static const char *const kinds[] = {
        [OPTION_SWITCH] = "true or false",
        [OPTION_COUNT] = "a count",
        [OPTION_SIZE] = "a size",
        [OPTION_TIME] = "a time",
        [OPTION_CHOICE] = "",
        [OPTION_TEXT] = "text",
        [OPTION_RATE] = "a rate",
        [OPTION_LIST] = "text or a list",
    };
    text_format(out, size, "Takes %s", kinds[option->type]);
    for (const char *const *word = option->choices; word != NULL && *word != NULL; word++)
        text_append(out, size, "%s%s",
                    word == option->choices ? ""
                    : word[1] == NULL       ? " or "
                                            : ", ",
                    *word);
    if (option->min > 0)
        text_append(out, size, " from %s", option_format_number(option, option->min).text);
    if (option->max > 0 && option->max < INT64_MAX)
        text_append(out, size, " up to %s", option_format_number(option, option->max).text);
    if (option->word != NULL)
        text_append(out, size, ", or \"%s\"", option->word);
    if (option->follows != NULL)
        text_append(out, size, "; by default the value of %s.", option->follows);
    else
        text_append(out, size, "; by default \"%s\".", option->preset);
}

static void print_options(FILE *out)
{
    for (const struct option_def *option = options; option < options + option_count; option++) {
        char values[512];
        int length = (int)strcspn(option->name, ".");
        if (option == options || strncmp(option[-1].name, option->name, (size_t)length + 1) != 0)
            fprintf(out, ".SS %.*s\n", length, option->name);
        describe_values(option, values, sizeof(values));
        print_entry(out, option->name, "", option->help);
        print_text(out, values);
        if (option->reloads)
            print_text(out, OPTION_RELOAD_HELP);
    }
}

static void print_defs(FILE *out, const struct counter_def *defs, size_t count, bool has_kinds)
{
    for (const struct counter_def *def = defs; def < defs + count; def++) {
        char note[128];
        text_format(note, sizeof(note), " (%s",
                    !has_kinds                   ? ""
                    : def->kind == COUNTER_TOTAL ? "total in "
                                                 : "gauge in ");
        const char *gap = "";
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            if (counter_applies(def, role)) {
                text_append(note, sizeof(note), "%s%s", gap, role_defs[role].program);
                gap = ", ";
            }
        }
        text_append(note, sizeof(note), ")");
        if (gap[0] != '\0')
            print_entry(out, def->name, note, def->help);
    }
}

static void fill_in(FILE *out, const char *line)
{
    if (strcmp(line, "%OPTIONS\n") == 0)
        print_options(out);
    else if (strcmp(line, "%COUNTERS\n") == 0)
        print_defs(out, counter_defs, COUNTER_COUNT, true);
    else if (strcmp(line, "%HISTOGRAMS\n") == 0)
        print_defs(out, histogram_defs, HISTOGRAM_COUNT, false);
    else if (strcmp(line, "%STALLS\n") == 0)
        for (enum stall cause = STALL_NONE + 1; cause < STALL_COUNT; cause++)
            print_entry(out, stall_defs[cause].name, "", stall_defs[cause].meaning);
    else
        fputs(line, out);
}

int main(int argc, char *argv[])
{
    console_start();
    FILE *in = argc == 3 ? fopen(argv[1], "re") : NULL;
    FILE *out = in != NULL ? fopen(argv[2], "we") : NULL;
    if (out == NULL) {
        diag_error("write reference TEMPLATE PAGE, with files that can be opened");
        return EXIT_USAGE;
    }
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, in) > 0;)
        fill_in(out, line);
    free(line);
    fclose(in);
    return fclose(out) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
