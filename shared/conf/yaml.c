#include "conf/yaml.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/path.h"

#define NESTING_MAX 8
#define NODES_MAX 5000 /* as written, and again with the aliases followed */
#define DIRECTIVES_MAX 16
#define TAG_BYTES_MAX 256
#define WORD_BYTES_MAX 64
#define KEY_BYTES_MAX (NESTING_MAX * WORD_BYTES_MAX)
#define VALUE_BYTES ((size_t)2 * PATH_MAX)

struct walk {
    yaml_document_t document;
    yaml_visitor_fn *visit;
    void *context;
    bool enters_lists;
    unsigned node_count;
    size_t line; /* from 0 */
};

static int refuse_excess(bool is_too_deep, struct error *err)
{
    if (is_too_deep)
        return error_set(err, -E2BIG, "it nests more than %d deep; check its brackets and aliases",
                         NESTING_MAX);
    return error_set(
        err, -E2BIG,
        "it comes to more than %d items; check its aliases, and that it is the right file",
        NODES_MAX);
}

static int explain(const yaml_parser_t *parser, const char *text, size_t *line, struct error *err)
{
    bool is_encoding = parser->error == YAML_READER_ERROR; /* which has an offset for its place */
    const char *at = text;
    for (*line = 0; *at != '\0' && (is_encoding ? at < text + parser->problem_offset
                                                : *line < parser->problem_mark.line);
         at++)
        *line += *at == '\n';
    error_format(err, -EINVAL, "%s", parser->problem != NULL ? parser->problem : "out of memory");
    if (parser->context != NULL && parser->context_mark.line != *line)
        text_append(err->text, sizeof(err->text), " %s that starts on line %zu", parser->context,
                    parser->context_mark.line + 1);
    text_append(err->text, sizeof(err->text), "; %s",
                is_encoding ? "save the file as UTF-8"
                : at[strspn(at, " ")] == '\t'
                    ? "indent with spaces, since YAML allows no tabs there"
                    : "check the indentation, quotes and brackets");
    return error_code(err);
}

/* The parser takes time by the square of these, before its first event. */
static int check_directives(const char *text, size_t *line, struct error *err)
{
    unsigned count = 0;
    for (const char *at = text; *at != '\0'; *line += *at++ == '\n')
        if (strncmp(at, "%TAG", 4) == 0 && ++count > DIRECTIVES_MAX)
            return error_set(err, -E2BIG, "it has more than %d %%TAG lines; remove them",
                             DIRECTIVES_MAX);
    return 0;
}

/* A directive puts its prefix into every tag, and an alias repeats its value, at no cost in text.
 */
static bool is_too_long(const yaml_event_t *event)
{
    const yaml_char_t *tag =
        event->type == YAML_SCALAR_EVENT           ? event->data.scalar.tag
        : event->type == YAML_MAPPING_START_EVENT  ? event->data.mapping_start.tag
        : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.tag
                                                   : NULL;
    return (tag != NULL && strlen((const char *)tag) > TAG_BYTES_MAX) ||
           (event->type == YAML_SCALAR_EVENT && event->data.scalar.length >= VALUE_BYTES);
}

/* The loader takes time by the square of the nesting and of the anchors, so this goes first. */
static int check_extent(const char *text, size_t *line, struct error *err)
{
    yaml_parser_t parser;
    yaml_event_t event;
    int depth = 0;
    int status = 0;
    unsigned roots = 0;
    if (!yaml_parser_initialize(&parser))
        return error_no_memory(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    for (unsigned count = 0, is_over = false; status == 0 && !is_over; count++) {
        if (!yaml_parser_parse(&parser, &event)) {
            status = explain(&parser, text, line, err);
            break;
        }
        bool opens =
            event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT;
        roots += opens && depth == 0;
        depth +=
            opens - (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT);
        is_over = event.type == YAML_STREAM_END_EVENT;
        *line = event.start_mark.line;
        bool is_long = is_too_long(&event);
        yaml_event_delete(&event);
        if (is_long)
            status = error_set(err, -E2BIG,
                               "this is too long; keep a value under %zu bytes, and a tag under %d",
                               VALUE_BYTES, TAG_BYTES_MAX);
        else if (depth > NESTING_MAX || count > NODES_MAX)
            status = refuse_excess(depth > NESTING_MAX, err);
        else if (roots > 1)
            status =
                error_set(err, -EINVAL, "a second document starts here; give each its own file");
    }
    yaml_parser_delete(&parser);
    return status;
}

static const char *text_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    return text_of(node) != NULL && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text_of(node)[0] == '\0' || strcmp(text_of(node), "~") == 0 ||
            strcasecmp(text_of(node), "null") == 0);
}

static yaml_node_t *node_at(struct walk *walk, int index)
{
    return yaml_document_get_node(&walk->document, index);
}

static int visit_value(struct walk *walk, const char *key, const yaml_node_t *node,
                       struct error *err)
{
    char value[VALUE_BYTES] = "";
    bool is_list = node->type == YAML_SEQUENCE_NODE;
    ptrdiff_t count = is_list ? node->data.sequence.items.top - node->data.sequence.items.start : 1;
    for (ptrdiff_t i = 0; i < count; i++) {
        const yaml_node_t *item =
            is_list ? node_at(walk, node->data.sequence.items.start[i]) : node;
        if (++walk->node_count > NODES_MAX)
            return refuse_excess(false, err);
        if (text_of(item) == NULL || strlen(text_of(item)) != item->data.scalar.length)
            return error_set(err, -EINVAL,
                             "%s holds more than words and numbers; write a list such as [a, b]",
                             key);
        text_append(value, sizeof(value), "%s%s", i > 0 ? "," : "", text_of(item));
    }
    if (strlen(value) == sizeof(value) - 1)
        return error_set(err, -E2BIG, "%s is too long; keep it under %zu bytes", key,
                         sizeof(value));
    const struct yaml_entry entry = { key, value, (unsigned)walk->line + 1, (unsigned)count };
    return walk->visit(&entry, walk->context, err);
}

static int walk_mapping(struct walk *walk, const yaml_node_t *node, const char *prefix,
                        unsigned depth, struct error *err);

/* Of several mappings, the first wins. */
static int walk_merged(struct walk *walk, const yaml_node_t *node, const char *prefix,
                       unsigned depth, struct error *err)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return walk_mapping(walk, node, prefix, depth, err);
    for (const yaml_node_item_t *item = node->data.sequence.items.top;
         item > node->data.sequence.items.start; item--)
        if (walk_mapping(walk, node_at(walk, item[-1]), prefix, depth, err) < 0)
            return error_code(err);
    return 0;
}

static int check_name(struct walk *walk, const yaml_node_t *mapping, const yaml_node_pair_t *pair,
                      struct error *err)
{
    const yaml_node_t *name = node_at(walk, pair->key);
    walk->line = name->start_mark.line;
    if (++walk->node_count > NODES_MAX)
        return refuse_excess(false, err);
    if (text_of(name) == NULL || name->data.scalar.length >= WORD_BYTES_MAX)
        return error_set(err, -EINVAL, "this is no key; write a short word and a colon");
    for (const yaml_node_pair_t *other = mapping->data.mapping.pairs.start; other < pair; other++)
        if (strcmp(text_of(node_at(walk, other->key)), text_of(name)) == 0)
            return error_set(err, -EINVAL, "%s is also on line %zu; give each key once",
                             text_of(name), node_at(walk, other->key)->start_mark.line + 1);
    return 0;
}

static bool lists_mappings(struct walk *walk, const yaml_node_t *node)
{
    return node->type == YAML_SEQUENCE_NODE &&
           node->data.sequence.items.top > node->data.sequence.items.start &&
           node_at(walk, *node->data.sequence.items.start)->type == YAML_MAPPING_NODE;
}

static int walk_list(struct walk *walk, const yaml_node_t *node, const char *prefix, unsigned depth,
                     struct error *err)
{
    const yaml_node_item_t *first = node->data.sequence.items.start;
    for (const yaml_node_item_t *item = first; item < node->data.sequence.items.top; item++) {
        char key[KEY_BYTES_MAX];
        text_format(key, sizeof(key), "%s.%td", prefix, item - first);
        walk->line = node_at(walk, *item)->start_mark.line;
        if (walk_mapping(walk, node_at(walk, *item), key, depth + 1, err) < 0)
            return error_code(err);
    }
    return 0;
}

static int walk_pair(struct walk *walk, const yaml_node_pair_t *pair, const char *prefix,
                     unsigned depth, struct error *err)
{
    const yaml_node_t *name = node_at(walk, pair->key);
    const yaml_node_t *value = node_at(walk, pair->value);
    char key[KEY_BYTES_MAX];
    walk->line = name->start_mark.line;
    text_format(key, sizeof(key), "%s%s%s", prefix, prefix[0] != '\0' ? "." : "", text_of(name));
    if (value->type == YAML_MAPPING_NODE)
        return walk_mapping(walk, value, key, depth + 1, err);
    if (walk->enters_lists && lists_mappings(walk, value))
        return walk_list(walk, value, key, depth + 1, err);
    if (strchr(text_of(name), ':') != NULL)
        return error_set(err, -EINVAL, "%s is one word to YAML; put a space after the colon",
                         text_of(name));
    return is_null(value) ? 0 : visit_value(walk, key, value, err);
}

static int walk_mapping(struct walk *walk, const yaml_node_t *node, const char *prefix,
                        unsigned depth, struct error *err)
{
    if (node == NULL || node->type != YAML_MAPPING_NODE)
        return error_set(
            err, -EINVAL,
            "there are no keys here; write lines of \"key: value\", with a space after the colon");
    if (depth > NESTING_MAX || ++walk->node_count > NODES_MAX)
        return refuse_excess(depth > NESTING_MAX, err);
    const yaml_node_pair_t *first = node->data.mapping.pairs.start;
    const yaml_node_pair_t *end = node->data.mapping.pairs.top;
    for (const yaml_node_pair_t *pair = first; pair < end; pair++)
        if (check_name(walk, node, pair, err) < 0 ||
            (strcmp(text_of(node_at(walk, pair->key)), "<<") == 0 &&
             walk_merged(walk, node_at(walk, pair->value), prefix, depth + 1, err) < 0))
            return error_code(err);
    for (const yaml_node_pair_t *pair = first; pair < end; pair++)
        if (strcmp(text_of(node_at(walk, pair->key)), "<<") != 0 &&
            walk_pair(walk, pair, prefix, depth, err) < 0)
            return error_code(err);
    return 0;
}

static int load_and_walk(struct walk *walk, const char *text, struct error *err)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_no_memory(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    int status =
        yaml_parser_load(&parser, &walk->document) ? 0 : explain(&parser, text, &walk->line, err);
    yaml_parser_delete(&parser);
    if (status < 0)
        return status;
    const yaml_node_t *root = yaml_document_get_root_node(&walk->document);
    walk->line = root != NULL ? root->start_mark.line : 0;
    status = walk_mapping(walk, root, "", 1, err);
    yaml_document_delete(&walk->document);
    return status;
}

static int walk_text(struct walk *walk, const char *path, const char *text, struct error *err)
{
    if (check_directives(text, &walk->line, err) < 0 || check_extent(text, &walk->line, err) < 0 ||
        load_and_walk(walk, text, err) < 0)
        return error_prefix(err, "%s:%zu", path, walk->line + 1);
    return 0;
}

int yaml_each_entry(const char *path, const char *text, yaml_visitor_fn *visit, void *context,
                    struct error *err)
{
    return walk_text(&(struct walk){ .visit = visit, .context = context }, path, text, err);
}

int yaml_each_nested_entry(const char *path, const char *text, yaml_visitor_fn *visit,
                           void *context, struct error *err)
{
    return walk_text(&(struct walk){ .visit = visit, .context = context, .enters_lists = true },
                     path, text, err);
}
