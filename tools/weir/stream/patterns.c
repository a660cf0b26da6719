#include "weir/stream/patterns.h"

#include <stdlib.h>

#include "base/diag.h"
#include "daemon/allocate.h"
#include "hop/patterns.h"
#include "weir/report/report.h"

/* Returns an array of those that are kept, after dropping one if `receiver` is not empty. */
static json_t *ask(struct operator_client *client, const char *pattern, const char *receiver,
                   struct error *err)
{
    json_t *answer = operator_ask(client, REQUEST_PATTERNS, pattern, receiver, err);
    if (answer == NULL)
        return NULL;
    json_t *patterns = require_memory(json_array());
    for (void *at = json_object_iter(answer); at != NULL; at = json_object_iter_next(answer, at))
        json_array_append(patterns, json_object_iter_value(at));
    json_decref(answer);
    return patterns;
}

static int report(const struct error *err)
{
    return error_report(err, err->code == -ERROR_CONFLICT ? EXIT_USAGE : EXIT_FAILURE);
}

int stream_list_patterns(struct operator_client *client, bool as_json)
{
    struct error err;
    json_t *patterns = ask(client, ANY_STREAM, "", &err);
    if (patterns == NULL)
        return report(&err);
    if (as_json) {
        report_print_json(patterns, stdout);
    } else {
        printf("%-20s %-20s %s\n", "PATTERN", "RECEIVER", "ATTACHED");
        JSON_EACH(each, patterns)
            printf("%-20s %-20s %s\n", json_find_text(each, "pattern"),
                   json_find_text(each, "receiver"),
                   json_is_true(json_find(each, "is_attached")) ? "yes" : "no");
    }
    json_decref(patterns);
    return EXIT_SUCCESS;
}

static bool is_followed(const json_t *patterns, const char *receiver, const char *stream)
{
    JSON_EACH(each, patterns)
        if (strcmp(json_find_text(each, "receiver"), receiver) == 0 &&
            pattern_matches(json_find_text(each, "pattern"), stream))
            return true;
    return false;
}

/* Returns 1 if there was one. */
static int drop_cursor(struct operator_client *client, const char *stream, const char *receiver,
                       struct error *err)
{
    bool has_cursor = false;
    json_t *answer = operator_ask(client, REQUEST_STAT, stream, "", err);
    JSON_EACH(each, json_find(answer, "receivers"))
        has_cursor |= strcmp(json_find_text(each, "name"), receiver) == 0 &&
                      json_is_true(json_find(each, "has_cursor"));
    JSON_EACH(group, json_find(answer, "groups"))
        has_cursor |= strcmp(json_find_text(group, "name"), receiver) == 0;
    if (has_cursor) {
        json_decref(answer);
        answer = operator_ask(client, REQUEST_FORGET, stream, receiver, err);
    }
    if (answer == NULL)
        return error_prefix(err, "stream %s", stream);
    json_decref(answer);
    return has_cursor;
}

/* A stream that fails is reported, and the rest are still done. Returns an exit status. */
static int drop_cursors(struct operator_client *client, const char *pattern, const char *receiver,
                        const json_t *kept, size_t *count)
{
    struct error err;
    int exit_status = EXIT_SUCCESS;
    json_t *names = operator_ask(client, REQUEST_LIST, ANY_STREAM, "", &err);
    if (names == NULL)
        return report(&err);
    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at)) {
        const char *stream = json_object_iter_key(at);
        if (!pattern_matches(pattern, stream) || is_followed(kept, receiver, stream))
            continue;
        int status = drop_cursor(client, stream, receiver, &err);
        *count += status > 0;
        if (status < 0)
            exit_status = error_report(&err, EXIT_FAILURE);
    }
    json_decref(names);
    return exit_status;
}

/* The cursors go even if the pattern has gone before, so that a second run finishes the first. */
int stream_forget_pattern(struct operator_client *client, const char *pattern, const char *receiver)
{
    struct error err;
    size_t count = 0;
    json_t *before = ask(client, ANY_STREAM, "", &err);
    json_t *kept = before != NULL ? ask(client, pattern, receiver, &err) : NULL;
    bool was_kept = json_array_size(kept) < json_array_size(before);
    json_decref(before);
    if (kept == NULL)
        return report(&err);
    int exit_status = drop_cursors(client, pattern, receiver, kept, &count);
    json_decref(kept);
    if (!was_kept && count == 0 && exit_status == EXIT_SUCCESS) {
        diag_error("%s follows no pattern %s; \"weir stream patterns\" shows them", receiver,
                   pattern);
        return EXIT_FAILURE;
    }
    diag_info("the pattern %s of %s is dropped, with %zu cursor%s", pattern, receiver, count,
              plural(count));
    return exit_status;
}
