/* The log store keeps a stream in its log. A batch is committed once the log has synced it. */
#pragma once

#include "brokerd/store/store.h"

extern const struct store_kind log_store_kind;
