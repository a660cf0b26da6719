/* Prose for a terminal of 80 columns. */
#pragma once

#include <stdio.h>

/* The cursor stands at `indent`, and so does each further line. Ends the last. */
void paragraph_print(FILE *out, int indent, const char *text);
