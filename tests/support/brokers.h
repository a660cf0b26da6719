/*
 * A cluster of real brokers on a real etcd. Broker N is named "bN", keeps its log in "bN/log", and
 * listens on the test's transport, at the same address each time that it starts.
 */
#pragma once

#include "support/etcd.h"

#define BROKERS_MAX 8

/* The last process of each. */
extern struct process *brokers[BROKERS_MAX];
/* Its `settings` lead "weir cluster" to it. A test may set its host or TLS before the start. */
extern struct etcd_server brokers_etcd;

/* A cmocka teardown that also ends the brokers and etcd. */
int brokers_leave(void **state);
#define brokers_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, brokers_leave)

/* Starts etcd, and brokers 0 to count - 1. The settings are also those of any that joins later. */
void start_brokers(unsigned count, const char *settings);
/* Starts one more, or one that has exited, and waits until every running broker can use it. */
struct process *join_broker(unsigned number, const char *settings);
/* The same, but it waits only until that broker listens. */
struct process *launch_broker(unsigned number, const char *settings);

/* The setting that leads a client to the brokers that have been started so far. */
const char *any_broker(void);
const char *log_dir_of(unsigned number);

/* Waits until etcd calls so many of a stream's replicas in sync, and gives its primary's number. */
unsigned await_primary(const char *stream, unsigned in_sync);
/* The same, until its primary is also another than `old`. */
unsigned await_successor(const char *stream, unsigned old, unsigned in_sync);
