#include "weir/hosts/parse.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "conf/source.h"
#include "daemon/flags.h"

#define SEPARATORS " \t\r,"

/* A host that is named twice is one host. */
static int find_or_add(struct hosts *hosts, const char *name, struct host **host, struct error *err)
{
    for (*host = hosts->items; *host < hosts->items + hosts->count; ++*host)
        if (strcmp((*host)->name, name) == 0)
            return 0;
    if (hosts->count == HOSTS_MAX)
        return error_set(err, -E2BIG, "there are more than %d hosts; use fewer", HOSTS_MAX);
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]%");
    if (name[length] != '\0' || length >= HOST_BYTES)
        return error_set(err, -EINVAL, "\"%.80s\" is no host; write a name or an address, in ASCII",
                         name);
    *host = hosts_add(hosts, name);
    return 0;
}

int hosts_from_list(struct hosts *hosts, const char *list, struct error *err)
{
    struct host *host = NULL;
    char name[2 * HOST_BYTES];
    for (size_t length = 0; *(list += strspn(list, SEPARATORS "\n")) != '\0'; list += length) {
        length = strcspn(list, SEPARATORS "\n");
        if (find_or_add(hosts, text_format(name, sizeof(name), "%.*s", (int)length, list), &host,
                        err) < 0)
            return error_prefix(err, "--hosts");
    }
    return hosts->count > 0 ? 0 : error_set(err, -EINVAL, "--hosts is empty; give a,b,c");
}

static bool names_role(const char *word, enum role role)
{
    size_t length = strlen(role_defs[role].name);
    return strcasecmp(word, role_defs[role].program) == 0 ||
           (strncasecmp(word, role_defs[role].name, length) == 0 &&
            (word[length] == '\0' || strcasecmp(word + length, "s") == 0));
}

static int take_role(struct host *host, char *word, struct error *err)
{
    const char *name = strsep(&word, "=");
    uint64_t count = 1;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (!names_role(name, role))
            continue;
        if (word != NULL && flags_count(name, word, 0, SENDERS_MAX, &count, err) < 0)
            return error_code(err);
        host->slots[role] += count;
        return 0;
    }
    return error_set(err, -EINVAL,
                     "\"%.80s\" is no role; put one host on a line, and after it sender, broker or "
                     "receiver, or a count as in sender=4",
                     name);
}

static int take_line(struct hosts *hosts, char *line, struct error *err)
{
    struct host *host = NULL;
    char *rest = NULL;
    line[strcspn(line, "#")] = '\0';
    for (char *word = strtok_r(line, SEPARATORS, &rest); word != NULL;
         word = strtok_r(NULL, SEPARATORS, &rest))
        if ((host == NULL ? find_or_add(hosts, word, &host, err) : take_role(host, word, err)) < 0)
            return error_code(err);
    return 0;
}

int hosts_from_file(struct hosts *hosts, const char *path, struct error *err)
{
    char *text = NULL;
    if (source_read(path, &text, err) < 0)
        return error_code(err);
    int status = 0;
    unsigned number = 0;
    for (char *rest = text + text_mark_bytes(text); status == 0 && rest != NULL; number++)
        status = take_line(hosts, strsep(&rest, "\n"), err);
    free(text);
    if (status < 0)
        return error_prefix(err, "%s:%u", path, number);
    return hosts->count > 0
               ? 0
               : error_set(err, -EINVAL, "%s names no host; put one on each line", path);
}
