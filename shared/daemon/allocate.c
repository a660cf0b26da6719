#include "daemon/allocate.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/error.h"

void *require_memory(void *memory)
{
    if (memory == NULL) {
        diag_error(NO_MEMORY_TEXT);
        _exit(EXIT_FAILURE);
    }
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return require_memory(calloc(max_u64(count, 1), size));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    return require_memory(reallocarray(memory, max_u64(count, 1), size));
}
