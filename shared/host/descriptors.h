/* How many more file descriptors this process may open. */
#pragma once

#include "base/error.h"

/* Whether a quarter of them are taken, so that those which only save time should be done without.
 */
bool host_descriptors_are_scarce(void);
/* Gives -EMFILE, with the limit and its remedy, unless that many more could be opened. */
int host_check_descriptors(uint64_t count, struct error *err);
