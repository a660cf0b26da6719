#include "conf/source.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define WORD LETTERS DIGITS "_-+*."
#define SPACE " \t\r\n"
#define NESTING_MAX 8
/* libconfig searches a group for each key that it adds, so a huge one would take minutes. */
#define SETTINGS_MAX 2000
#define NAME_BYTES_MAX 64

struct rewrite {
    const char *in;
    char *out;
    unsigned line;
    unsigned depth;
    unsigned settings;
    char *comma; /* in the output, if it is the latest token */
};

static void copy(struct rewrite *rewrite, size_t length)
{
    for (; length > 0; length--) {
        rewrite->line += *rewrite->in == '\n';
        *rewrite->out++ = *rewrite->in++;
    }
}

static int copy_block_comment(struct rewrite *rewrite, struct error *err)
{
    const char *end = strstr(rewrite->in + 2, "*/");
    if (end == NULL)
        return error_set(err, -EINVAL, "this comment is never closed; end it with */");
    copy(rewrite, (size_t)(end + 2 - rewrite->in));
    return 0;
}

static int copy_string(struct rewrite *rewrite, struct error *err)
{
    const char *end = rewrite->in + 1;
    while (*end != '"' && *end != '\n' && *end != '\0')
        end += *end == '\\' && end[1] != '\0' ? 2 : 1;
    if (*end != '"')
        return error_set(err, -EINVAL, "a quote on this line is never closed; add the missing \"");
    copy(rewrite, (size_t)(end + 1 - rewrite->in));
    return 0;
}

/* Of blanks and a word that end a value, as in "4 MiB;", or else 0. */
static size_t unit_length(const char *after_number)
{
    size_t blanks = strspn(after_number, " \t");
    const char *end = after_number + blanks + strspn(after_number + blanks, LETTERS);
    bool ends_value = strchr(";,}])#/\r\n", end[strspn(end, " \t")]) != NULL;
    return blanks > 0 && end > after_number + blanks && ends_value ? (size_t)(end - after_number)
                                                                   : 0;
}

/*
 * A word that starts with a digit is copied as a 64-bit number if it is a plain one. Any other,
 * such as 4MiB or twenty digits, is quoted, so that its option's parser judges it.
 *
 * Only plain decimals read alike in every libconfig: 1.7 takes 010 for octal, and 1.8 takes
 * 0x80000000L for a negative number.
 */
static void copy_word(struct rewrite *rewrite)
{
    size_t length = strspn(rewrite->in, WORD);
    const char *digits = rewrite->in + (*rewrite->in == '-' || *rewrite->in == '+');
    bool hex = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    const char *first = hex ? digits + 2 : digits + strspn(digits, "0");
    size_t count = strspn(first, hex ? DIGITS "abcdefABCDEF" : DIGITS);
    size_t suffix = strspn(first + count, "L");
    if (!isdigit((unsigned char)*digits)) {
        copy(rewrite, length);
        return;
    }
    length += unit_length(rewrite->in + length);
    if (first + count + suffix == rewrite->in + length && count <= (hex ? 15 : 18) &&
        (count > 0 || !hex)) {
        char number[24];
        rewrite->out = stpcpy(rewrite->out, text_format(number, sizeof(number), "%lldL",
                                                        strtoll(rewrite->in, NULL, hex ? 16 : 10)));
        rewrite->in += length;
    } else {
        *rewrite->out++ = '"';
        copy(rewrite, length);
        *rewrite->out++ = '"';
    }
}

static int check_name(const char *word, struct error *err)
{
    size_t length = strspn(word, WORD);
    if (length <= NAME_BYTES_MAX || strspn(word + length + strspn(word + length, SPACE), "=:") == 0)
        return 0;
    return error_set(err, -E2BIG, "%.*s... is too long for a key; is this the right file?",
                     NAME_BYTES_MAX, word);
}

static int copy_punctuation(struct rewrite *rewrite, char *comma, struct error *err)
{
    char mark = *rewrite->in;
    if (mark == '@')
        return error_set(err, -EINVAL, "@include is not supported; give each file its own -c");
    if (strchr("{[(", mark) != NULL && ++rewrite->depth > NESTING_MAX)
        return error_set(err, -EINVAL, "brackets nest too deeply; check that each is closed");
    if (strchr("=:,", mark) != NULL && ++rewrite->settings > SETTINGS_MAX)
        return error_set(err, -E2BIG, "more than %d settings; is this the right file?",
                         SETTINGS_MAX);
    if (strchr("}])", mark) != NULL && rewrite->depth > 0)
        rewrite->depth--;
    if (strchr("])", mark) != NULL && comma != NULL)
        *comma = ' '; /* only later versions take a comma before the bracket */
    rewrite->comma = mark == ',' ? rewrite->out : NULL;
    copy(rewrite, 1);
    return 0;
}

static int copy_token(struct rewrite *rewrite, struct error *err)
{
    const char *in = rewrite->in;
    if (in[0] == '/' && in[1] == '*')
        return copy_block_comment(rewrite, err);
    if (in[0] == '#' || (in[0] == '/' && in[1] == '/')) {
        copy(rewrite, strcspn(in, "\n"));
        return 0;
    }
    if (strchr(SPACE, *in) != NULL) {
        copy(rewrite, 1);
        return 0;
    }
    char *comma = rewrite->comma;
    rewrite->comma = NULL;
    if (*in == '"')
        return copy_string(rewrite, err);
    if (strchr(WORD, *in) == NULL)
        return copy_punctuation(rewrite, comma, err);
    if (check_name(in, err) < 0)
        return error_code(err);
    copy_word(rewrite);
    return 0;
}

int source_rewrite(const char *path, const char *raw, char **text, struct error *err)
{
    /* No token grows to over three times its length, and the end gains a newline. */
    char *out = calloc(3 * strlen(raw) + 2, 1);
    if (out == NULL)
        return error_no_memory(err);
    struct rewrite rewrite = { .in = raw, .out = out, .line = 1 };
    rewrite.in += text_mark_bytes(raw);
    while (*rewrite.in != '\0') {
        if (copy_token(&rewrite, err) < 0) {
            free(out);
            return error_prefix(err, "%s:%u", path, rewrite.line);
        }
    }
    *rewrite.out = '\n';
    *text = out;
    return 0;
}

static int check_text(const char *path, const char *raw, size_t length, struct error *err)
{
    if (strlen(raw) != length)
        return error_set(err, -EINVAL, "%s holds zero bytes, as UTF-16 does; save it as UTF-8 text",
                         path);
    /* To libconfig such a file is one line, and its first comment would hide all the rest. */
    for (const char *at = strchr(raw, '\r'); at != NULL; at = strchr(at + 1, '\r'))
        if (at[1] != '\n' && at[1] != '\r' && at[1] != '\0')
            return error_set(err, -EINVAL, "%s ends lines with a bare CR; save it with LF or CRLF",
                             path);
    return 0;
}

int source_read(const char *path, const char *kind, size_t limit, char **text, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return error_system(err, -errno, "cannot open the %s %s", kind, path);
    char *raw = calloc(limit + 2, 1);
    if (raw == NULL) {
        fclose(file);
        return error_no_memory(err);
    }
    size_t length = fread(raw, 1, limit + 1, file);
    int status = ferror(file)     ? error_system(err, -errno, "cannot read the %s %s", kind, path)
                 : length > limit ? error_set(err, -EFBIG, "%s is larger than %s; is it a %s?",
                                              path, format_size(limit).text, kind)
                                  : check_text(path, raw, length, err);
    fclose(file);
    if (status < 0)
        free(raw);
    *text = status == 0 ? raw : NULL;
    return status;
}
