/* What the module that holds the ofi transport offers to the program that loads it. */
#pragma once

#include "transport/group.h"

#define OFI_SCHEME "ofi"
#define OFI_MODULE_SYMBOL "weir_ofi_module"

struct ofi_module {
    const char *version; /* it shares structures with the program, so the two must be equal */
    /* Takes "ofi" or "ofi+PROVIDER". It may block. */
    transport_finder_fn *find;
    /* The library's version, and the providers that could be used. */
    void (*describe)(char *out, size_t size);
    const struct group_ops *group_ops;
};
