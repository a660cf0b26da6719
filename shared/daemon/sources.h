/* The sources are the files and settings that a daemon's command line names, in their order. */
#pragma once

#include "base/roles.h"
#include "conf/conf.h"

enum conf_source_kind {
    CONF_FILE,
    CONF_OPTIONAL_FILE,
    CONF_ASSIGNMENT,
};

struct sources {
    enum role role;
    struct conf_source {
        enum conf_source_kind kind;
        const char *text; /* a word of the command line */
    } * items;
    size_t count;
    bool must_set[OPTIONS_MAX];
    /* What the operands say, which wins over all the rest. */
    const char *file_key;
    const char *file;
    char *const *command;
};

void sources_add(struct sources *sources, enum conf_source_kind kind, const char *text);
void sources_destroy(struct sources *sources);

/* Takes a configuration from conf_init() to one that is finished and has its keys. It may block. */
int sources_read(const struct sources *sources, struct conf *conf, struct error *err);
/* Refuses a pipe, whose second reading would be empty, and would set every key to its default. */
int sources_check_repeatable(const struct sources *sources, struct error *err);
