/* This file tells where a result came from: when, by which command, and from which build. */
#pragma once

#include "base/json.h"

struct build {
    const char *commit; /* empty if the source was not in git */
    const char *compiler;
    const char *type;
};

/* build.cmake writes it. Only the program links it, so only main() may name it. */
extern const struct build this_build;

/* Call it before the flags are read, which may reorder them. */
void provenance_start(const struct build *build, int argc, char *const argv[]);

/* { "version", "commit", "compiler", "type" }. What is not known is null. */
json_t *provenance_build(void);
/* When this command started, in ISO 8601. */
const char *provenance_date(void);
/* Gives a result its "date", "command" and "build", and returns it. */
json_t *provenance_add(json_t *result);

/* A build as people read it: "0.1.0 (1a2b3c4d5e6f, GNU 12.2.0, Release)". It may be NULL. */
json_t *build_describe(const char *version, const json_t *build);
