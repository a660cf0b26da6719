/* What someone who typed an unknown key most likely meant. */
#include <ctype.h>
#include <string.h>

#include "conf/options.h"

#define COMPARED_BYTES 96

static uint64_t edit_distance(const char *typed, const char *known)
{
    size_t typed_length = strnlen(typed, COMPARED_BYTES);
    size_t known_length = strnlen(known, COMPARED_BYTES);
    uint64_t row[COMPARED_BYTES + 1];
    for (size_t k = 0; k <= known_length; k++)
        row[k] = k;
    for (size_t t = 0; t < typed_length; t++) {
        uint64_t diagonal = row[0]++;
        for (size_t k = 0; k < known_length; k++) {
            uint64_t replace = diagonal + (tolower((unsigned char)typed[t]) != known[k]);
            diagonal = row[k + 1];
            row[k + 1] = min_u64(replace, min_u64(row[k], row[k + 1]) + 1);
        }
    }
    return row[known_length];
}

static const char *last_word(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot == NULL ? key : dot + 1;
}

uint64_t key_last_word_edits(const char *typed, const char *known)
{
    return edit_distance(last_word(typed), last_word(known));
}

/* The last word counts most, so that a right key in the wrong group, or in none, is found. */
uint64_t key_distance(const char *typed, const char *known)
{
    return 4 * key_last_word_edits(typed, known) + edit_distance(typed, known);
}

int option_unknown(const char *key, struct error *err)
{
    const char *nearest = options[0].name;
    for (size_t i = 1; i < option_count; i++)
        if (key_distance(key, options[i].name) < key_distance(key, nearest))
            nearest = options[i].name;
    return error_set(err, -EINVAL, "unknown key %.200s; did you mean %s? (--help-keys lists all)",
                     key, nearest);
}
