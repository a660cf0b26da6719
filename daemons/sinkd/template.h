/* This puts a stream's name in place of "{stream}" in sinkd's output, or in its command's words. */
#pragma once

#include "base/name.h"
#include "conf/conf.h"

/* The configuration for one stream. It points into the one that it was made from. */
struct expansion {
    struct conf conf;
    char stream[NAME_BYTES];
    char *output;
    char **words;
};

/* For a pattern: refuses settings that cannot serve many streams. */
int template_check(const struct conf *conf, struct error *err);

/* The expansion must stay where it is. */
void template_expand(struct expansion *expansion, const struct conf *conf, const char *stream);
void expansion_destroy(struct expansion *expansion);

/* Durably makes the folders above the output whose names depend on the stream. It blocks. */
int template_make_folders(const struct conf *conf, const struct expansion *expansion,
                          struct error *err);
