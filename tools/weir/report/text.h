/* The result of a run that went well, for people. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void report_print(const json_t *result, FILE *out);
