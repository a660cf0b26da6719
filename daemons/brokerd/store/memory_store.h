/*
 * The memory store serves passthrough without persist. It keeps no payload, so a batch is committed
 * once every receiver has it. Only the peers then know where the stream is: a lost one is waited
 * for during pipeline.reconnect_timeout, and nothing is let go meanwhile. A peer that was restarted
 * knows nothing, and cannot take its place.
 */
#pragma once

#include "brokerd/store/store.h"

extern const struct store_kind memory_store_kind;
