/* The settings choose one kind of store for all of a broker's streams. */
#pragma once

#include "brokerd/store/log_store.h"
#include "brokerd/store/memory_store.h"

static inline const struct store_kind *store_kind_for(const struct conf *conf)
{
    return conf_persists(&conf->broker) ? &log_store_kind : &memory_store_kind;
}
