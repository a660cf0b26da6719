#pragma once

#include <stddef.h>

/* The least comes first. */
void sort_numbers(double *numbers, size_t count);
/* Sorts them too. Of an even count, it is the mean of the middle two. There is at least one. */
double median_of_numbers(double *numbers, size_t count);
