#include "weir/hosts/ranges.h"

#include <stdlib.h>
#include <string.h>

#include "base/address.h"

#define DIGITS "0123456789"
#define DIGITS_MAX 9

size_t ranges_word_length(const char *text, const char *separators)
{
    size_t length = 0;
    for (bool is_inside = false; text[length] != '\0'; length++) {
        if (!is_inside && strchr(separators, text[length]) != NULL)
            break;
        is_inside = text[length] == '[' || (is_inside && strchr("]\n", text[length]) == NULL);
    }
    return length;
}

struct range {
    unsigned long first;
    unsigned long last;
    int width; /* of the first, with its leading zeros */
};

/* Gives the text after the number, or NULL. */
static const char *read_number(const char *text, unsigned long *number, int *width)
{
    text += strspn(text, " ");
    size_t digits = strspn(text, DIGITS);
    *number = strtoul(text, NULL, 10);
    *width = (int)digits;
    return digits > 0 && digits <= DIGITS_MAX ? text + digits + strspn(text + digits, " ") : NULL;
}

/* Gives the comma or the bracket after the range, or NULL. */
static const char *read_range(const char *text, struct range *range)
{
    int width = 0;
    text = read_number(text, &range->first, &range->width);
    range->last = range->first;
    if (text != NULL && *text == '-')
        text = read_number(text + 1, &range->last, &width);
    return text != NULL && (*text == ',' || *text == ']') && range->first <= range->last ? text
                                                                                         : NULL;
}

static bool is_address(const char *word)
{
    return word[0] == '[' && word[1 + strspn(word + 1, DIGITS "-, ")] != ']';
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each pair of brackets in a name */
int ranges_expand(const char *word, ranges_visit_fn *visit, void *context, struct error *err)
{
    const char *open = strchr(word, '[');
    if (open == NULL || is_address(word))
        return visit(word, context, err);
    const char *close = strchr(open, ']');
    char name[4 * HOST_BYTES];
    struct range range;
    for (const char *at = open; at != close;) {
        if (close == NULL || (at = read_range(at + 1, &range)) == NULL)
            return error_set(err, -EINVAL,
                             "\"%.80s\" is no range; write rising numbers, as in node[01-03,07]",
                             word);
        if ((size_t)(open - word) + DIGITS_MAX + strlen(close) >= sizeof(name))
            return error_set(err, -EINVAL, "\"%.80s\" is too long for a host's name", word);
        for (unsigned long number = range.first; number <= range.last; number++) {
            text_format(name, sizeof(name), "%.*s%0*lu%s", (int)(open - word), word, range.width,
                        number, close + 1);
            if (ranges_expand(name, visit, context, err) < 0)
                return error_code(err);
        }
    }
    return 0;
}
