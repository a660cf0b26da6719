#include "weir/hosts/parse.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "conf/source.h"
#include "daemon/allocate.h"
#include "daemon/flags.h"
#include "weir/hosts/ranges.h"

#define BLANKS " \t\r\n"
#define SEPARATORS BLANKS ","
#define DIGITS "0123456789"
/* A node file has a line for each core. */
#define FILE_BYTES_MAX (64 * MIB)
#define MENTIONS_MAX (1024 * HOSTS_MAX)
/* A smaller number after a host's colon is its count of slots. */
#define LEAST_PORT 1024

struct reading {
    struct hosts *hosts;
    bool is_file;
    json_t *indexes; /* of the hosts, by their names in lower case */
    unsigned mentions;
    size_t named[HOSTS_MAX]; /* the hosts of this line, which its roles are for */
    size_t named_count;
    bool has_details; /* after those */
};

static bool is_number(const char *word)
{
    return word[0] != '\0' && word[strspn(word, DIGITS)] == '\0';
}

static size_t length_without_slots(const char *name)
{
    const char *colon = strchr(name, ':');
    bool has_slots = colon != NULL && name[0] != '[' && is_number(colon + 1) &&
                     strtoul(colon + 1, NULL, 10) < LEAST_PORT;
    return has_slots ? (size_t)(colon - name) : strlen(name);
}

static int check_name(const char *name, size_t length, struct error *err)
{
    if (length > 0 && length < HOST_BYTES && !is_number(name) &&
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS ".-_:[]%") >=
            length)
        return 0;
    return error_set(err, -EINVAL, "\"%.80s\" is no host; write a name or an address, in ASCII",
                     name);
}

static int take_host(const char *name, void *context, struct error *err)
{
    struct reading *reading = context;
    struct hosts *hosts = reading->hosts;
    size_t length = length_without_slots(name);
    char key[HOST_BYTES] = "";
    if (check_name(name, length, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < length; i++)
        key[i] = (char)tolower((unsigned char)name[i]);
    const json_t *known = json_object_get(reading->indexes, key);
    size_t index = known != NULL ? (size_t)json_integer_value(known) : hosts->count;
    if (index == HOSTS_MAX || ++reading->mentions > MENTIONS_MAX ||
        (reading->is_file && reading->named_count == HOSTS_MAX))
        return error_set(err, -E2BIG, "there are more than %d hosts; use fewer", HOSTS_MAX);
    if (known == NULL) {
        if (json_object_set_new(reading->indexes, key, json_count(index)) < 0)
            require_memory(NULL);
        hosts_add(hosts, name)->name[length] = '\0';
    }
    if (reading->is_file)
        reading->named[reading->named_count++] = index;
    return 0;
}

static bool names_role(const char *word, enum role role)
{
    size_t length = strlen(role_defs[role].name);
    return strcasecmp(word, role_defs[role].program) == 0 ||
           (strncasecmp(word, role_defs[role].name, length) == 0 &&
            (word[length] == '\0' || strcasecmp(word + length, "s") == 0));
}

static bool names_slots(const char *word)
{
    static const char *const names[] = { "slots", "max_slots", "max-slots", "cpu", "count" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(word, names[i]) == 0)
            return true;
    return false;
}

/* Returns 1 for a word that says more about the hosts before it. `value` follows its "=". */
static int take_detail(struct reading *reading, const char *word, const char *value,
                       struct error *err)
{
    uint64_t count = 1;
    if (value == NULL && is_number(word))
        return 1;
    if (value != NULL && names_slots(word))
        return flags_count(word, value, 1, UINT32_MAX, &count, err) < 0 ? error_code(err) : 1;
    for (enum role role = 0; role < ROLE_COUNT && reading->is_file; role++) {
        if (!names_role(word, role))
            continue;
        if (value != NULL && flags_count(word, value, 0, SENDERS_MAX, &count, err) < 0)
            return error_code(err);
        for (size_t i = 0; i < reading->named_count; i++)
            reading->hosts->items[reading->named[i]].slots[role] += count;
        return 1;
    }
    return 0;
}

/* In a file, a further host on a line needs a comma, or a mistyped role would pass for one. */
static int take_word(struct reading *reading, const char *word, const char *value, bool has_comma,
                     struct error *err)
{
    bool is_first = reading->is_file ? reading->named_count == 0 : reading->hosts->count == 0;
    int status = is_first ? 0 : take_detail(reading, word, value, err);
    reading->has_details |= status > 0;
    if (status != 0)
        return status;
    if (value == NULL && (is_first || !reading->is_file || (has_comma && !reading->has_details)))
        return ranges_expand(word, take_host, reading, err);
    if (is_first || !reading->is_file)
        return error_set(err, -EINVAL, "\"%.80s=%.20s\" is no host; %s", word, value,
                         reading->is_file ? "start each line with one"
                                          : "roles go in a --hosts-file");
    return error_set(err, -EINVAL,
                     "\"%.80s\" is no role; put one host on a line, and after it sender, broker or "
                     "receiver, or a count as in sender=4",
                     word);
}

static int take_line(struct reading *reading, char *line, struct error *err)
{
    bool has_comma = false;
    reading->named_count = 0;
    reading->has_details = false;
    for (char *word = line + strspn(line, SEPARATORS), *next = NULL; *word != '\0'; word = next) {
        char *end = word + ranges_word_length(word, SEPARATORS "=");
        char *value = end + strspn(end, BLANKS);
        value = *value == '=' ? value + 1 + strspn(value + 1, BLANKS) : NULL;
        char *last = value != NULL ? value + strcspn(value, SEPARATORS) : end;
        next = last + strspn(last, SEPARATORS);
        bool ends_in_comma = memchr(last, ',', (size_t)(next - last)) != NULL;
        *end = *last = '\0';
        /* Grid Engine has "HOST SLOTS QUEUE@HOST PROCESSORS". */
        if (reading->is_file && reading->has_details && strchr(word, '@') != NULL)
            return 0;
        if (take_word(reading, word, value, has_comma, err) < 0)
            return error_code(err);
        has_comma = ends_in_comma;
    }
    return 0;
}

/* Takes over the text. A failure leaves `*number` at its line. */
static int take_text(struct hosts *hosts, char *text, bool is_file, unsigned *number,
                     struct error *err)
{
    struct reading *reading = allocate(1, sizeof(*reading));
    int status = 0;
    reading->hosts = hosts;
    reading->is_file = is_file;
    reading->indexes = require_memory(json_object());
    for (char *rest = text + text_mark_bytes(text); status == 0 && rest != NULL; ++*number) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "#")] = '\0';
        status = take_line(reading, line, err);
    }
    json_decref(reading->indexes);
    free(reading);
    free(text);
    return status;
}

int hosts_from_list(struct hosts *hosts, const char *list, struct error *err)
{
    unsigned number = 0;
    if (take_text(hosts, require_memory(strdup(list)), false, &number, err) < 0)
        return error_prefix(err, "--hosts");
    return hosts->count > 0 ? 0 : error_set(err, -EINVAL, "--hosts is empty; give a,b,c");
}

int hosts_from_file(struct hosts *hosts, const char *path, struct error *err)
{
    char *text = NULL;
    unsigned number = 0;
    if (source_read(path, "hosts file", FILE_BYTES_MAX, &text, err) < 0)
        return error_code(err);
    if (take_text(hosts, text, true, &number, err) < 0)
        return error_prefix(err, "%s:%u", path, number);
    return hosts->count > 0
               ? 0
               : error_set(err, -EINVAL, "%s names no host; put one on each line", path);
}
