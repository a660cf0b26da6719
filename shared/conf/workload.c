#include "conf/workload.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/name.h"
#include "base/units.h"

#define WEIGHT_MAX 1000000
#define PREPARED_MAX 100000000
#define ITEM_BYTES 1024
#define USUAL_SET "objects"

const char *const operation_names[OPERATION_COUNT] = { "put", "get", "list", "stat", "delete" };

/* An item of either list, while its sets are still names. */
struct written_item {
    struct mix_item item;
    const char *sets;
    bool has_sizes;
    char text[ITEM_BYTES];
};

/* Cuts the next field off `*rest`, without the blanks around it. Gives "" after the last. */
static const char *next_field(char **rest, const char *separator)
{
    char *field = strsep(rest, separator);
    if (field == NULL)
        return "";
    for (size_t length = strlen(field); length > 0 && isspace((unsigned char)field[length - 1]);)
        field[--length] = '\0';
    return field + strspn(field, " \t");
}

static int parse_object_size(const char *text, uint64_t *bytes, struct error *err)
{
    if (parse_size(text, bytes, err) < 0)
        return error_code(err);
    return *bytes > 0 && *bytes <= OBJECT_BYTES_MAX
               ? 0
               : error_set(err, -ERANGE, "%.80s is out of range; use 1 to 1TiB", text);
}

static int parse_sizes(const char *text, struct object_sizes *sizes, struct error *err)
{
    char copy[ITEM_BYTES];
    char *rest = text_format(copy, sizeof(copy), "%s", text);
    const char *kind = strchr(text, ':') != NULL ? next_field(&rest, ":") : "fixed";
    uint64_t numbers[4] = { 0, 0, 1, OBJECT_BYTES_MAX };
    size_t count = 0;
    while (rest != NULL && count < COUNT_OF(numbers) && !isalpha((unsigned char)rest[0]))
        if (parse_object_size(next_field(&rest, ":"), &numbers[count++], err) < 0)
            return error_code(err);
    count = rest == NULL ? count : 0;
    if (strcasecmp(kind, "fixed") == 0 && count == 1)
        *sizes = (struct object_sizes){ SIZES_FIXED, .min = numbers[0], .max = numbers[0] };
    else if (strcasecmp(kind, "uniform") == 0 && count == 2)
        *sizes = (struct object_sizes){ SIZES_UNIFORM, .min = numbers[0], .max = numbers[1] };
    else if (strcasecmp(kind, "lognormal") == 0 && (count == 2 || count == 4))
        *sizes = (struct object_sizes){ SIZES_LOGNORMAL, numbers[2], numbers[3], numbers[0],
                                        numbers[1] };
    else
        return error_set(err, -EINVAL,
                         "\"%.200s\" is no size; write one such as 64KiB, uniform:MIN:MAX, "
                         "lognormal:MEAN:DEVIATION or lognormal:MEAN:DEVIATION:MIN:MAX",
                         text);
    return sizes->min <= sizes->max
               ? 0
               : error_set(err, -ERANGE,
                           "the least size is above the greatest in \"%.200s\"; swap them", text);
}

static int parse_operation(const char *name, enum operation *operation, struct error *err)
{
    for (*operation = 0; *operation < OPERATION_COUNT; ++*operation)
        if (strcasecmp(name, operation_names[*operation]) == 0)
            return 0;
    return error_set(err, -EINVAL,
                     "\"%.80s\" is no operation; use put, get, list, stat or delete, as in "
                     "put:30,get:70",
                     name);
}

static int check_set_to_fill(struct written_item *written, struct error *err)
{
    written->sets = written->sets[0] != '\0' ? written->sets : USUAL_SET;
    if (name_check(written->sets, err) == 0 && strlen(written->sets) < MIX_SET_NAME_BYTES)
        return 0;
    return error_set(err, -EINVAL,
                     "\"%.80s\" is no name for a set; use up to %d letters and digits",
                     written->sets, MIX_SET_NAME_BYTES - 1);
}

/* OPERATION:WEIGHT[:SETS[:SIZE]], or for what is prepared COUNT[:SET[:SIZE]]. */
static int parse_item(struct written_item *written, bool is_prepared, struct error *err)
{
    struct mix_item *item = &written->item;
    char *rest = written->text;
    uint64_t limit = is_prepared ? PREPARED_MAX : WEIGHT_MAX;
    if (!is_prepared && parse_operation(next_field(&rest, ":"), &item->operation, err) < 0)
        return error_code(err);
    const char *amount = next_field(&rest, ":");
    if (parse_count(amount, &item->amount, err) < 0 || item->amount > limit)
        return error_set(err, -EINVAL,
                         "\"%.80s\" is no %s; write a whole number up to %" PRIu64 ", as in %s",
                         amount, is_prepared ? "count" : "weight", limit,
                         is_prepared ? "1000" : "put:30,get:70");
    written->sets = next_field(&rest, ":");
    written->has_sizes = rest != NULL;
    if (item->operation != OPERATION_PUT)
        return rest == NULL ? 0 : error_set(err, -EINVAL, "only a put takes a size; leave it out");
    if (isdigit((unsigned char)written->sets[0]))
        return error_set(err, -EINVAL,
                         "\"%.80s\" stands where a set's name belongs; for a size, write two "
                         "colons before it",
                         written->sets);
    if (check_set_to_fill(written, err) < 0)
        return error_code(err);
    return rest != NULL ? parse_sizes(rest, &item->sizes, err) : 0;
}

typedef int item_fn(struct written_item *written, void *context, struct error *err);

static int each_item(const char *text, bool is_prepared, item_fn *visit, void *context,
                     struct error *err)
{
    size_t count = 0;
    for (const char *at = text; *at != '\0'; at += *at == ',') {
        struct written_item written = { .item.operation = OPERATION_PUT };
        size_t length = strcspn(at, ",");
        if (++count > MIX_ITEMS_MAX || length >= sizeof(written.text))
            return error_set(err, -E2BIG, "give at most %d items, each under %d bytes",
                             MIX_ITEMS_MAX, ITEM_BYTES);
        memcpy(written.text, at, length);
        at += length;
        if (parse_item(&written, is_prepared, err) < 0 ||
            (visit != NULL && visit(&written, context, err) < 0))
            return error_code(err);
    }
    return 0;
}

static int add_weight(struct written_item *written, void *total, struct error *err)
{
    *(uint64_t *)total += written->item.amount;
    return 0;
}

int workload_check_mix(const char *text, struct error *err)
{
    uint64_t total = 0;
    if (each_item(text, false, add_weight, &total, err) < 0)
        return error_code(err);
    return total > 0 || text[0] == '\0'
               ? 0
               : error_set(err, -EINVAL, "every weight is 0; raise one of them");
}

int workload_check_prepare(const char *text, struct error *err)
{
    return each_item(text, true, NULL, NULL, err);
}

int workload_check_sizes(const char *text, struct error *err)
{
    struct object_sizes sizes;
    return parse_sizes(text, &sizes, err);
}

struct reading {
    struct mix *mix;
    struct mix_list *list;
    struct object_sizes usual_sizes;
};

static size_t find_set(const struct mix *mix, const char *name)
{
    size_t set = 0;
    while (set < mix->set_count && strcmp(mix->sets[set].name, name) != 0)
        set++;
    return set;
}

static size_t find_or_add_set(struct mix *mix, const char *name, struct object_sizes sizes)
{
    size_t set = find_set(mix, name);
    if (set == mix->set_count) {
        text_format(mix->sets[set].name, sizeof(mix->sets[set].name), "%s", name);
        mix->sets[mix->set_count++].sizes = sizes;
    }
    return set;
}

static int add_put(struct written_item *written, void *context, struct error *err)
{
    struct reading *reading = context;
    struct mix_item *item = &written->item;
    if (item->operation != OPERATION_PUT)
        return 0;
    item->sizes = written->has_sizes ? item->sizes : reading->usual_sizes;
    item->sets = (uint64_t)1 << find_or_add_set(reading->mix, written->sets, item->sizes);
    reading->list->items[reading->list->count++] = *item;
    return 0;
}

static int add_other(struct written_item *written, void *context, struct error *err)
{
    struct reading *reading = context;
    const struct mix *mix = reading->mix;
    struct mix_item *item = &written->item;
    char names[ITEM_BYTES];
    if (item->operation == OPERATION_PUT)
        return 0;
    char *rest = text_format(names, sizeof(names), "%s", written->sets);
    for (size_t set = 0; names[0] == '\0' && set < mix->set_count; set++)
        item->sets |= (uint64_t)1 << set;
    while (written->sets[0] != '\0' && rest != NULL) {
        const char *name = next_field(&rest, "+");
        if (find_set(mix, name) == mix->set_count)
            return error_set(err, -EINVAL,
                             "nothing fills the set \"%.80s\"; name it in a put, or in "
                             "workload.prepare",
                             name);
        item->sets |= (uint64_t)1 << find_set(mix, name);
    }
    reading->list->items[reading->list->count++] = *item;
    return 0;
}

int workload_read_mix(const struct conf *conf, struct mix *mix, struct error *err)
{
    const struct workload_conf *workload = &conf->workload;
    struct reading reading = { .mix = mix, .list = &mix->prepared };
    *mix = (struct mix){ 0 };
    if (parse_sizes(workload->object_size, &reading.usual_sizes, err) < 0 ||
        each_item(workload->prepare, true, add_put, &reading, err) < 0)
        return error_code(err);
    reading.list = &mix->weighted;
    if (each_item(workload->mix, false, add_put, &reading, err) < 0)
        return error_code(err);
    if (mix->set_count == 0)
        find_or_add_set(mix, USUAL_SET, reading.usual_sizes);
    return each_item(workload->mix, false, add_other, &reading, err) < 0
               ? conf_blame(conf, "workload.mix", err)
               : 0;
}

int workload_read_target(const struct conf *conf, struct mix_target *target, struct error *err)
{
    const char *text = conf->workload.target;
    const char *mark = strstr(text, "://");
    *target = (struct mix_target){ TARGET_BROKER, "" };
    if (strcasecmp(text, "broker") == 0)
        return 0;
    if (strncasecmp(text, "file://", strlen("file://")) == 0)
        target->kind = TARGET_FILE;
    else if (strncasecmp(text, "direct://", strlen("direct://")) == 0)
        target->kind = TARGET_DIRECT;
    if (mark != NULL && target->kind != TARGET_BROKER && mark[strlen("://")] != '\0') {
        target->folder = mark + strlen("://");
        return 0;
    }
    if (mark != NULL && target->kind == TARGET_BROKER)
        error_format(err, -EINVAL, "a mix cannot run on %.*s://",
                     (int)min_u64((uint64_t)(mark - text), 80), text);
    else
        error_format(err, -EINVAL, "\"%.200s\" is no target", text);
    text_append(err->text, sizeof(err->text),
                "; set workload.target to broker, file:///FOLDER or direct:///FOLDER");
    return conf_blame(conf, "workload.target", err);
}
