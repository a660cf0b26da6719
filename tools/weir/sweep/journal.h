/*
 * A sweep's folder, and what it remembers there. plan.json says which sweep this is. runs.jsonl
 * gets a line for each run, so that the same sweep started again repeats none that went well.
 */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/path.h"

#define JOURNAL_BEST "best.conf"
#define JOURNAL_JSON "results.json"
#define JOURNAL_TSV "results.tsv"
#define JOURNAL_PAGE "report.html"

struct journal {
    const char *folder;
    FILE *file;   /* locked */
    json_t *runs; /* by their "id" */
};

/* Refuses a folder that holds another sweep, or that one is using. It needs closing either way. */
int journal_open(struct journal *journal, const char *folder, const json_t *plan,
                 struct error *err);
void journal_close(struct journal *journal);

/* NULL if there was no such run. */
json_t *journal_find(const struct journal *journal, const char *id);
/* Takes over the run. */
int journal_add(struct journal *journal, json_t *run, struct error *err);

/* Replaces a file in the folder at one stroke. With no `value`, removes it. */
int journal_save(const struct journal *journal, const char *name,
                 void (*print)(const json_t *value, FILE *out), const json_t *value,
                 struct error *err);
