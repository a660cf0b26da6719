#include "daemon/allocate.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/diag.h"

void *require_memory(void *memory)
{
    if (memory == NULL) {
        diag_error("out of memory");
        _exit(EXIT_FAILURE);
    }
    return memory;
}
