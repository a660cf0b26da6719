/* What people are told of a run, as the sheets that its text and its page both show. */
#pragma once

#include "weir/report/sheet.h"

/* Facts. */
void digest_add_hosts(json_t *sheet, const json_t *hosts);
json_t *digest_parameters(const json_t *result);
json_t *digest_totals(const json_t *result);

/* Columns, of which two are text. */
json_t *digest_hosts(const json_t *result);
/* Columns, of which one is text. */
json_t *digest_latencies(const json_t *result);
/* Adds the share of each stage that is listed to `shares`, which may be NULL. */
json_t *digest_stages(const json_t *result, json_t *shares);
