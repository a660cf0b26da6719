/* The parts of a page that needs no other file and runs no script. All text is escaped here. */
#pragma once

#include <stdio.h>

#include "base/json.h"

void html_begin(const char *title, FILE *out);
/* Takes over the table, which is from summary_provenance(). */
void html_end(json_t *provenance, FILE *out);

void html_text(const char *text, FILE *out);
/* `tag` may have attributes behind it. */
void html_element(const char *tag, const char *text, FILE *out);
void html_warnings(const json_t *warnings, FILE *out);

/* These take over their tables. See table.h. */
void html_facts(json_t *table, FILE *out);
/*
 * `bars` is NULL, or holds for each row after the heading [LENGTH] or [LENGTH, LEAST, MOST], as
 * fractions of a full bar.
 */
void html_columns(json_t *table, size_t left_count, json_t *bars, FILE *out);
