#include "weir/stream/limits.h"

#include <stdio.h>

#include "base/units.h"
#include "conf/conf.h"

int limits_parse(struct limits_change *change, enum limits_field field, const char *text,
                 struct error *err)
{
    bool is_bytes = field == LIMITS_BYTES;
    uint64_t *limit = is_bytes ? &change->limits.bytes : &change->limits.age_ns;
    change->fields |= field;
    *limit = 0;
    if (strcmp(text, "default") == 0)
        return 0;
    struct conf conf;
    conf_init(&conf);
    int status = is_bytes ? conf_set(&conf, "broker.retention.bytes", text, "--bytes", err)
                          : conf_set(&conf, "broker.retention.age", text, "--age", err);
    *limit = is_bytes ? conf.broker.retention.bytes : conf.broker.retention.age_ns;
    conf_destroy(&conf);
    return status;
}

static void print_limit(const json_t *limit, const char *label, struct quantity (*format)(uint64_t))
{
    if (json_is_integer(limit) || json_is_string(limit))
        printf("limit   %s %s, in place of the broker's\n", label,
               json_is_string(limit) ? json_string_value(limit)
                                     : format((uint64_t)json_integer_value(limit)).text);
}

void limits_print(const json_t *status)
{
    const json_t *retention = json_find(status, "retention");
    const char *keeper = json_find_text(retention, "kept_by");
    print_limit(json_find(retention, "bytes"), "bytes", format_exact_size);
    print_limit(json_find(retention, "age_ns"), "age", format_exact_duration);
    if (json_is_true(json_find(retention, "is_held")))
        printf("hold    nothing of it is deleted until \"weir stream set %s --release\"\n",
               json_find_text(status, "name"));
    else if (strcmp(keeper, "cursor") == 0)
        printf("kept    until every cursor has reached its end, and no message is parked\n");
    else if (strcmp(keeper, "no_cursor") == 0)
        printf("kept    until a receiver with a cursor has read it\n");
}
