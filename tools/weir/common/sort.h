#pragma once

#include <stddef.h>

/* The least comes first. */
void sort_numbers(double *numbers, size_t count);
