#include "library/program.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

static char address[256];

void check_result_at(int result, int expected, const char *call, const char *file, int line)
{
    if (result != expected)
        fail_msg("%s:%d: %s gave %d, not %d: %s", file, line, call, result, expected,
                 result < 0 ? weir_last_error()->text : "");
    if (result < 0)
        assert_int_equal(weir_last_error()->result, result);
}

void serve_at(const char *setting)
{
    const char *trust = test_trust();
    text_format(address, sizeof(address), "%s%s%s", setting, trust != NULL ? " " : "",
                trust != NULL ? trust : "");
}

struct process *serve(const char *settings)
{
    struct process *broker = start_broker(settings);
    serve_at(address_of(broker));
    return broker;
}

int try_open(weir_handle **handle, struct weir_options given, const char *settings, int timeout)
{
    char text[1024];
    const char *words[32] = { NULL };
    char *rest = text_format(text, sizeof(text), "%s %s", address, settings);
    for (size_t i = 0; rest != NULL;)
        i += *(words[i] = strsep(&rest, " ")) != '\0' ? 1 : (words[i] = NULL, 0U);
    given.size = sizeof(given);
    given.settings = words;
    return weir_open(handle, &given, timeout);
}

weir_handle *open_sender(const char *settings, unsigned flags)
{
    weir_handle *handle = NULL;
    const struct weir_options given = { .role = WEIR_SENDER, .flags = flags };
    check_call(try_open(&handle, given, settings, PATIENCE));
    return handle;
}

weir_handle *open_receiver(const char *name, const char *settings)
{
    weir_handle *handle = NULL;
    const struct weir_options given = { .role = WEIR_RECEIVER, .name = name };
    check_call(try_open(&handle, given, settings, PATIENCE));
    return handle;
}

bool is_readable(weir_handle *handle, int timeout)
{
    return poll(&(struct pollfd){ weir_fd(handle), POLLIN, 0 }, 1, timeout) == 1;
}

/* One byte in each 61 tells its place, which is quick to make and shows any shift. */
void fill_numbered(void *data, size_t bytes, uint64_t number)
{
    memset(data, (int)(number % 251), bytes);
    for (size_t i = 0; i < bytes; i += 61)
        ((uint8_t *)data)[i] = (uint8_t)(i / 61 + number / 251);
}

void assert_numbered(const struct weir_message *message, size_t bytes, uint64_t number)
{
    uint8_t *expected = malloc(bytes + 1);
    fill_numbered(expected, bytes, number);
    bool is_equal = message->bytes == bytes && memcmp(message->data, expected, bytes) == 0;
    free(expected);
    assert_int_equal(message->position, number);
    assert_int_equal(message->bytes, bytes);
    assert_true(is_equal);
}

void send_numbered(weir_handle *sender, uint64_t first, uint64_t end, size_t bytes)
{
    uint8_t *data = malloc(bytes + 1);
    for (uint64_t number = first; number < end; number++) {
        struct weir_message message = { .data = data, .bytes = bytes };
        fill_numbered(data, bytes, number);
        check_call(weir_send(sender, &message, 0, PATIENCE));
        assert_int_equal(message.position, number);
    }
    free(data);
}

void receive_numbered(weir_handle *receiver, uint64_t first, uint64_t end, size_t bytes)
{
    for (uint64_t number = first; number < end; number++) {
        struct weir_message message;
        check_call(weir_receive(receiver, &message, PATIENCE));
        assert_numbered(&message, bytes, number);
        check_call(weir_release(receiver, &message));
    }
}

void finish_sender(weir_handle *sender)
{
    check_call(weir_end(sender, PATIENCE));
    check_call(weir_close(sender, 0));
}

void finish_receiver(weir_handle *receiver, int result)
{
    struct weir_message message;
    check_call(weir_acknowledge(receiver, NULL));
    check_result(weir_receive(receiver, &message, PATIENCE), result);
    check_call(weir_close(receiver, PATIENCE));
}
