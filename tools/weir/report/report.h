/* The forms that a result is written in. Only the text needs a run that went well. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Of any command. */
void report_print_json(const json_t *result, FILE *out);

void report_print_text(const json_t *result, FILE *out);
void report_print_tsv(const json_t *result, FILE *out);
void report_print_series(const json_t *result, FILE *out);
void report_print_page(const json_t *result, FILE *out);

void sweep_print_text(const json_t *result, FILE *out);
void sweep_print_tsv(const json_t *result, FILE *out);
void sweep_print_page(const json_t *result, FILE *out);

void comparison_print_text(const json_t *result, FILE *out);

void fabric_print_text(const json_t *result, FILE *out);
void fabric_print_page(const json_t *result, FILE *out);
