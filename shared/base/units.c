#include "base/units.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

struct unit {
    const char *name;
    uint64_t factor;
};

/* Each table ends with a nameless unit. Those that are printed come first, largest first. */
static const struct unit size_units[] = {
    { "PiB", GIB << 20 },
    { "TiB", GIB << 10 },
    { "GiB", GIB },
    { "MiB", MIB },
    { "KiB", KIB },
    { "B", 1 },
    { "", 1 },
    { "kB", 1000 },
    { "MB", 1000000 },
    { "GB", 1000000000 },
    { "TB", 1000000000000 },
    { "PB", 1000000000000000 },
    { NULL, 0 },
};

static const struct unit time_units[] = {
    { "s", SECOND },        { "ms", MILLISECOND },  { "us", MICROSECOND },   { "ns", 1 },
    { "min", 60 * SECOND }, { "h", 3600 * SECOND }, { "d", 86400 * SECOND }, { NULL, 0 },
};

static const struct unit bit_units[] = {
    { "kbit", 125 },          { "Mbit", 125000 },           { "Gbit", 125000000 },
    { "Tbit", 125000000000 }, { "Kibit", KIB / 8 },         { "Mibit", MIB / 8 },
    { "Gibit", GIB / 8 },     { "Tibit", (GIB << 10) / 8 }, { NULL, 0 },
};

static const struct unit no_units[] = { { "", 1 }, { NULL, 0 } };

#define DIGITS_MAX 20

__extension__ typedef unsigned __int128 wide_t;

/* A decimal number, kept exactly as digits / scale, and the word behind it. */
struct number {
    wide_t digits;
    wide_t scale;
    bool too_long;
    char unit[8];
};

static bool split_number(const char *text, struct number *number)
{
    *number = (struct number){ .scale = 1 };
    unsigned count = 0;
    bool fraction = false;
    const char *at = text + strspn(text, " \t");
    for (; isdigit((unsigned char)*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
        } else if (++count > DIGITS_MAX) {
            number->too_long = true;
        } else {
            number->digits = number->digits * 10 + (unsigned)(*at - '0');
            number->scale *= fraction ? 10 : 1;
        }
    }
    at += strspn(at, " \t");
    size_t length = strcspn(at, " \t");
    if (count == 0 || length >= sizeof(number->unit) || at[length + strspn(at + length, " \t")])
        return false;
    memcpy(number->unit, at, length);
    return true;
}

/* Gives the table's nameless end if there is none. */
static const struct unit *unit_named(const struct unit *units, const char *name)
{
    while (units->name != NULL && strcasecmp(units->name, name) != 0)
        units++;
    return units;
}

static int parse(const char *text, const struct unit *units, const char *expected, uint64_t *value,
                 struct error *err)
{
    struct number number;
    bool is_number = split_number(text, &number);
    const struct unit *unit = unit_named(units, number.unit);
    if (!is_number || unit->name == NULL)
        return error_set(err, -EINVAL, "\"%s\" is not %s", text, expected);
    if (unit->name[0] == '\0' && number.scale == 1000)
        return error_set(err, -EINVAL,
                         "the dot in \"%s\" may separate thousands; write digits alone", text);

    wide_t scaled = number.digits * unit->factor;
    if (number.too_long || scaled / number.scale > INT64_MAX)
        return error_set(err, -ERANGE, "\"%s\" overflows 63 bits; use a smaller value", text);
    if (scaled % number.scale != 0)
        return error_set(err, -EINVAL, "\"%s\" does not come to a whole number; round it", text);
    *value = (uint64_t)(scaled / number.scale);
    return 0;
}

int parse_count(const char *text, uint64_t *count, struct error *err)
{
    return parse(text, no_units, "a count; write a whole number such as 8", count, err);
}

/* A small b is the symbol of the bit, as in "Gb", "Gib" and "Gbps", but many write it for bytes. */
static bool may_mean_bits(const char *unit)
{
    return strchr(unit, 'b') != NULL || strcasestr(unit, "bit") != NULL;
}

/* One who writes "mib" has left out all capitals, and memory is not sized in mebibits. */
static bool is_binary_in_small_letters(const char *unit)
{
    return islower((unsigned char)unit[0]) && strcmp(unit + 1, "ib") == 0;
}

int parse_size(const char *text, uint64_t *bytes, struct error *err)
{
    struct number number;
    if (split_number(text, &number) && may_mean_bits(number.unit) &&
        !is_binary_in_small_letters(number.unit))
        return error_set(err, -EINVAL,
                         "\"%.80s\" may mean bits, and a size is in bytes; write it with a capital "
                         "B, such as \"4MiB\" or \"100GB\"",
                         text);
    return parse(text, size_units,
                 "a size; write bytes, or a number with KiB, MiB, GiB or TiB (powers of 1024) or "
                 "with kB, MB, GB or TB (powers of 1000), such as \"4MiB\"",
                 bytes, err);
}

int parse_duration(const char *text, uint64_t *ns, struct error *err)
{
    if (strcmp(text, "0") == 0)
        text = "0s";
    return parse(text, time_units,
                 "a time; write a number with ns, us, ms, s, min, h or d, such as \"250ms\"", ns,
                 err);
}

static bool is_unit_of(const struct unit *units, const char *name)
{
    return unit_named(units, name)->name != NULL;
}

int parse_rate(const char *text, uint64_t *bytes, struct error *err)
{
    char amount[64];
    struct number number;
    size_t length = strlen(text);
    length -= length >= 2 && strcmp(text + length - 2, "/s") == 0 ? 2 : 0;
    text_format(amount, sizeof(amount), "%.*s", (int)min_u64(length, sizeof(amount)), text);
    bool is_number = length < sizeof(amount) && split_number(amount, &number);
    if (is_number && is_unit_of(bit_units, number.unit))
        return parse(amount, bit_units, "a rate", bytes, err);
    bool is_doubtful = is_number && may_mean_bits(number.unit);
    if (is_number && !is_doubtful && is_unit_of(size_units, number.unit))
        return parse(amount, size_units, "a rate", bytes, err);
    return error_set(err, -EINVAL,
                     "\"%.80s\" is not a rate%s; write whole bytes a second, such as \"2GiB/s\" or "
                     "\"500MB/s\", or bits, such as \"100Gbit/s\"",
                     text, is_doubtful ? " that tells bits from bytes" : "");
}

static struct quantity format_rounded(uint64_t value, const struct unit *unit)
{
    struct quantity out;
    while (unit->factor > 1 && value < unit->factor)
        unit++;
    double scaled = (double)value / (double)unit->factor;
    int decimals = value % unit->factor == 0 || scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2;
    text_format(out.text, sizeof(out.text), "%.*f %s", decimals, scaled, unit->name);
    return out;
}

static struct quantity format_exact(uint64_t value, const struct unit *unit)
{
    struct quantity out;
    while (unit->factor > 1 && (value == 0 || value % unit->factor != 0))
        unit++;
    text_format(out.text, sizeof(out.text), "%" PRIu64 "%s", value / unit->factor, unit->name);
    return out;
}

struct quantity format_size(uint64_t bytes)
{
    return format_rounded(bytes, size_units);
}

struct quantity format_duration(uint64_t ns)
{
    return format_rounded(ns, time_units);
}

struct quantity format_exact_size(uint64_t bytes)
{
    return format_exact(bytes, size_units);
}

struct quantity format_exact_duration(uint64_t ns)
{
    return format_exact(ns, time_units);
}

static struct quantity per_second(struct quantity size)
{
    text_append(size.text, sizeof(size.text), "/s");
    return size;
}

struct quantity format_rate(uint64_t bytes)
{
    return per_second(format_size(bytes));
}

struct quantity format_exact_rate(uint64_t bytes)
{
    return per_second(format_exact_size(bytes));
}
