/* One core's part of the broker: its door, and the streams that belong to it. */
#pragma once

#include "brokerd/budget.h"
#include "daemon/role.h"
#include "hop/door.h"
#include "reactor/disk.h"

struct broker_setup {
    struct role_host *host;
    struct disk *disk;
    struct budget *budget;
    struct budget *locked; /* the locked-memory limit */
    bool shares_memory;    /* some listener's transport does */
};

struct broker {
    struct broker_setup setup;
    struct core *core;
    const struct conf *conf;
    struct door door;
    struct list streams;
    struct task check_done;
    int exit_status;
};

struct broker *broker_start(const struct broker_setup *setup);
void broker_receive(struct broker *broker, struct arrival *arrival);
/* Ends every link, and makes what has been received durable. The streams stay open. */
void broker_stop(struct broker *broker);
void broker_destroy(struct broker *broker);
