/* What the library's tests share: handles to the test's broker, and messages that tell their
 * number. */
#pragma once

#include "libweir/weir.h"
#include "support/process.h"

/* No call of a test waits for longer. */
#define PATIENCE 120000

#define SMALL_SHAPE "sender_to_broker.messages_per_batch=1 "
#define NO_LOG "broker.forward_strategy=passthrough broker.passthrough_persist=false"

#define check_result(call, expected) check_result_at(call, expected, #call, __FILE__, __LINE__)
#define check_call(call) check_result(call, WEIR_OK)
void check_result_at(int result, int expected, const char *call, const char *file, int line);

/* Starts a broker, which later handles are opened to. */
struct process *serve(const char *settings);
/* The same for brokers that the test has started, given the setting that leads to them. */
void serve_at(const char *setting);
/* Settings are KEY=VALUE, with spaces between. */
int try_open(weir_handle **handle, struct weir_options given, const char *settings, int timeout);
weir_handle *open_sender(const char *settings, unsigned flags);
weir_handle *open_receiver(const char *name, const char *settings);
/* Polls the handle's descriptor. */
bool is_readable(weir_handle *handle, int timeout);

void fill_numbered(void *data, size_t bytes, uint64_t number);
void assert_numbered(const struct weir_message *message, size_t bytes, uint64_t number);
/* Sends, or receives and releases, the messages from one number up to another. */
void send_numbered(weir_handle *sender, uint64_t first, uint64_t end, size_t bytes);
void receive_numbered(weir_handle *receiver, uint64_t first, uint64_t end, size_t bytes);
/* Ends the stream, and closes. */
void finish_sender(weir_handle *sender);
/* Expects that result of the next receive, and closes. */
void finish_receiver(weir_handle *receiver, int result);
