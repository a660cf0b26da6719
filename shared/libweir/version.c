#include "base/util.h"
#include "libweir/weir.h"

const char *weir_version(void)
{
    return WEIR_VERSION;
}
