#include "base/moment.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/units.h"

/* The last whole year whose nanoseconds fit in a signed number. */
#define YEAR_MAX 2261
#define DAY_SECONDS 86400

/* What the text says, before its zone is applied. */
struct written_time {
    int year, month, day, hour, minute, second;
    uint64_t fraction_ns;
    bool has_zone;
    int zone_seconds;
};

/* Each of these steps over what it names, if that comes next. */
static bool take_one_of(const char **at, const char *choices)
{
    bool is_there = **at != '\0' && strchr(choices, **at) != NULL;
    *at += is_there;
    return is_there;
}

static bool take_word(const char **at, const char *word)
{
    bool is_there = strncasecmp(*at, word, strlen(word)) == 0;
    *at += is_there ? strlen(word) : 0;
    return is_there;
}

static bool take_digits(const char **at, int fewest, int most, int *value)
{
    int count = 0;
    for (*value = 0; count < most && isdigit((unsigned char)(*at)[count]); count++)
        *value = *value * 10 + (*at)[count] - '0';
    *at += count >= fewest ? count : 0;
    return count >= fewest;
}

static const char *after_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static bool take_date(const char **at, struct written_time *time)
{
    if (!take_digits(at, 4, 4, &time->year))
        return false;
    if (!take_one_of(at, "-/"))
        return take_digits(at, 2, 2, &time->month) && take_digits(at, 2, 2, &time->day);
    return take_digits(at, 1, 2, &time->month) && take_one_of(at, "-/") &&
           take_digits(at, 1, 2, &time->day) && !isdigit((unsigned char)**at);
}

/* Minutes or seconds, which may be left out. Returns whether they were there. */
static bool take_sixtieths(const char **at, int *value)
{
    const char *after = *at + (**at == ':');
    bool is_there = take_digits(&after, 2, 2, value);
    *at = is_there ? after : *at;
    return is_there;
}

static void take_clock(const char **at, struct written_time *time)
{
    if (!take_digits(at, 1, 2, &time->hour) || !take_sixtieths(at, &time->minute) ||
        !take_sixtieths(at, &time->second) || !take_one_of(at, ".,"))
        return;
    for (uint64_t unit = SECOND / 10; isdigit((unsigned char)**at); ++*at, unit /= 10)
        time->fraction_ns += unit * (uint64_t)(**at - '0');
}

static bool take_zone(const char **at, struct written_time *time)
{
    int hours = 0;
    int minutes = 0;
    time->has_zone = take_one_of(at, "Zz") || take_word(at, "UTC") || take_word(at, "GMT");
    int sign = **at == '-' ? -1 : 1;
    if (!take_one_of(at, "+-"))
        return true;
    if (!take_digits(at, 1, 2, &hours))
        return false;
    take_sixtieths(at, &minutes);
    time->has_zone = true;
    time->zone_seconds = sign * (hours * 3600 + minutes * 60);
    /* Go prints a name after the offset. */
    *at = after_blanks(*at);
    take_word(at, "UTC");
    return hours <= 14 && minutes < 60;
}

static bool read_time(const char *at, struct written_time *time)
{
    *time = (struct written_time){ 0 };
    if (!take_date(&at, time))
        return false;
    bool has_letter = take_one_of(&at, "Tt_");
    at = after_blanks(at);
    /* After a date alone, "-12" is more likely a slip than a zone. */
    if (!isdigit((unsigned char)*at) && (has_letter || *at == '-'))
        return false;
    take_clock(&at, time);
    at = after_blanks(at);
    return take_zone(&at, time) && *after_blanks(at) == '\0';
}

/* As if it were in UTC. Returns false for a time that no calendar has. */
static bool count_seconds(const struct written_time *time, time_t *seconds)
{
    struct tm date = { .tm_year = time->year - 1900,
                       .tm_mon = time->month - 1,
                       .tm_mday = time->day };
    int of_day = time->hour * 3600 + time->minute * 60 + time->second;
    *seconds = timegm(&date) + of_day;
    return date.tm_mon == time->month - 1 && date.tm_mday == time->day && time->year <= YEAR_MAX &&
           time->minute < 60 && time->second <= 60 && of_day <= DAY_SECONDS;
}

static long local_offset_at(time_t seconds)
{
    struct tm local;
    return localtime_r(&seconds, &local) != NULL ? local.tm_gmtoff : 0;
}

/* Tries the offsets of the day before and after. Returns how many times the clocks show it. */
static unsigned local_to_unix(time_t *seconds)
{
    tzset();
    long before = local_offset_at(*seconds - DAY_SECONDS);
    long after = local_offset_at(*seconds + DAY_SECONDS);
    bool is_before = local_offset_at(*seconds - before) == before;
    bool is_after = after != before && local_offset_at(*seconds - after) == after;
    *seconds -= is_before ? before : after;
    return (unsigned)is_before + (unsigned)is_after;
}

static int parse_time(const char *text, struct moment *moment, struct error *err)
{
    struct written_time time;
    time_t seconds = 0;
    if (!read_time(text, &time))
        return error_set(err, -EINVAL,
                         "\"%.200s\" is not a time; write it year first, as 2024-05-01T14:30:00Z, "
                         "with Z, an offset such as +02:00, or neither for local time",
                         text);
    if (!count_seconds(&time, &seconds))
        return error_set(
            err, -EINVAL,
            "there is no such time as \"%.200s\"; write the year (up to %d), the month "
            "and then the day",
            text, YEAR_MAX);
    seconds -= time.zone_seconds;
    unsigned count = time.has_zone ? 1 : local_to_unix(&seconds);
    *moment = (struct moment){ MOMENT_UNIX,
                               seconds < 0 ? 0 : (uint64_t)seconds * SECOND + time.fraction_ns };
    if (count == 1)
        return 0;
    return error_set(
        err, -EDOM,
        "this host's clocks %s \"%.200s\" when they change; add Z or an offset such as "
        "+02:00",
        count == 0 ? "skip" : "twice show", text);
}

int moment_parse(const char *text, struct moment *moment, struct error *err)
{
    char seconds[64];
    const char *at = text = after_blanks(text);
    *moment = (struct moment){ MOMENT_AGE, 0 };
    if (take_word(&at, "now") && *after_blanks(at) == '\0')
        return 0;
    if (*text == '-')
        return parse_duration(text + 1, &moment->ns, err) == 0
                   ? 0
                   : error_prefix(err, "\"%.200s\" is not an age such as -10min", text);
    if (*text == '@') {
        moment->kind = MOMENT_UNIX;
        text_format(seconds, sizeof(seconds), "%.60ss", text + 1);
        if (text[1 + strspn(text + 1, "0123456789.")] == '\0' &&
            parse_duration(seconds, &moment->ns, err) == 0)
            return 0;
        return error_set(err, -EINVAL, "\"%.200s\" is not a Unix time; write seconds after the @",
                         text);
    }
    if (parse_duration(text, &moment->ns, err) == 0)
        return error_set(err, -EINVAL,
                         "\"%.80s\" is a length of time; for that long ago, write -%.80s", text,
                         text);
    if (isdigit((unsigned char)*text) && strpbrk(text, "-/:.T") != NULL)
        return parse_time(text, moment, err);
    return error_set(err, -ENOMSG, "\"%.200s\" is not a time", text);
}

struct time_text format_time_to_second(uint64_t unix_ns)
{
    struct time_text out;
    struct tm utc;
    const time_t seconds = (time_t)(unix_ns / SECOND);
    strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &utc));
    return out;
}

struct time_text format_time(uint64_t unix_ns)
{
    struct time_text out = format_time_to_second(unix_ns);
    out.text[strlen(out.text) - 1] = '\0';
    text_append(out.text, sizeof(out.text), ".%09" PRIu64 "Z", unix_ns % SECOND);
    return out;
}
