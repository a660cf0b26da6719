/* Makes a handle's configuration from the options that it is opened with. */
#pragma once

#include "conf/conf.h"
#include "libweir/weir.h"

/* `conf` has been initialised. A receiver that has no name gets a random one, and `is_anonymous`.
 */
int settings_read(struct conf *conf, const struct weir_options *options, bool *is_anonymous,
                  struct error *err);
