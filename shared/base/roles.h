/* The three parts of a pipeline, and the daemon that plays each. */
#pragma once

enum role {
    ROLE_SENDER,
    ROLE_BROKER,
    ROLE_RECEIVER,
    ROLE_COUNT,
};

#define ROLE_BIT(role) (1U << (role))

struct role_def {
    const char *name;
    const char *program;
    const char *cores_key;
};

extern const struct role_def role_defs[ROLE_COUNT];
