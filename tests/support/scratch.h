/* A test's own folder, which is also its current and its runtime folder. */
#pragma once

#include "support/test.h"

int scratch_enter(void **state);
int scratch_leave(void **state);

void file_write(const char *path, const void *data, size_t bytes);
void file_write_text(const char *path, const char *text);
/* With a terminator behind it. The caller frees it. `bytes` may be NULL. */
char *file_read(const char *path, size_t *bytes);
void file_flip_bit(const char *path, off_t offset);
void assert_file_holds(const char *path, const char *text);
void assert_same_files(const char *path, const char *other);
