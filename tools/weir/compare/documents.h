/* This file reads a file of JSON documents, one after another, with only one in memory. */
#pragma once

#include "base/error.h"
#include "base/json.h"

typedef int document_fn(void *context, const json_t *document, struct error *err);

/* An array counts as its items. An error names the file, and the line where that helps. */
int documents_read(const char *path, document_fn *take, void *context, struct error *err);
