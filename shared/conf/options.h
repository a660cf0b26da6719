/* The option table: one row gives a key's parser, default, range and help. */
#pragma once

#include <stdio.h>

#include "base/units.h"
#include "conf/conf.h"

#define OPTION_RELOAD_HELP "brokerd applies a change at SIGHUP."

enum option_type {
    OPTION_SWITCH,
    OPTION_COUNT,
    OPTION_SIZE,
    OPTION_TIME,
    OPTION_RATE,
    OPTION_CHOICE,
    OPTION_TEXT,
    OPTION_LIST, /* text, which a file may also give as a list; kept with commas between */
};

struct option_def {
    const char *name;
    enum option_type type;
    bool takes_number; /* text, which a file may also give as a bare number */
    bool holds_paths;  /* a list, of which each text in a file is one item, commas and all */
    bool reloads;      /* brokerd applies it at SIGHUP; of texts, only key files can be */
    size_t offset;
    const char *preset;
    const char *follows; /* in place of a preset: the key whose value is the default */
    uint64_t min;
    uint64_t max;
    const char *word; /* accepted in place of a number, and then stands for word_value */
    uint64_t word_value;
    const char *const *choices;
    int (*check)(const char *text, struct error *err);
    const char *help;
};

extern const struct option_def options[];
extern const size_t option_count;

const struct option_def *option_find(const char *key);
/* The error for a key that is not in the table, with the nearest that is. */
int option_unknown(const char *key, struct error *err);

/* How unlike a typed key is to a known one: in all, and by the edits to its last word alone. */
uint64_t key_distance(const char *typed, const char *known);
uint64_t key_last_word_edits(const char *typed, const char *known);

/* conf_set() for a known option, without the origin and the key in its error. */
int conf_store(struct conf *conf, const struct option_def *option, const char *value,
               const char *origin, struct error *err);
/* Parses `text` into the option's field. A text field keeps the pointer. */
int option_store(const struct option_def *option, struct conf *conf, const char *text,
                 struct error *err);
/* The value of a switch, count, size, time or rate. */
uint64_t option_number(const struct option_def *option, const struct conf *conf);
/* A switch does, and so does a choice whose first two words are false and true. */
bool option_takes_boolean(const struct option_def *option);
/* Whether its value is one of those two. */
bool option_is_boolean(const struct option_def *option, const struct conf *conf);
/* The value of a choice, text or list. */
const char *option_text(const struct option_def *option, const struct conf *conf);

/* Any value, as it could be typed. It may lie in `room`. */
const char *option_format(const struct option_def *option, const struct conf *conf,
                          struct quantity *room);
struct quantity option_format_number(const struct option_def *option, uint64_t value);

int option_parse_share(const char *text, struct share *share, struct error *err);
int option_parse_from(const char *text, struct from_conf *from, struct error *err);
int option_parse_until(const char *text, struct until_conf *until, struct error *err);
int option_parse_rotation(const char *text, struct rotation_conf *rotation, struct error *err);

void options_print_help(FILE *out);
