#include "weir/stream/read.h"

#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "client/receiver/receiver.h"
#include "daemon/client_role.h"
#include "reactor/loop.h"
#include "weir/stream/lines.h"

#define ORIGIN "weir stream read"

struct reading {
    struct role_host host;
    int exit_status;
    struct diag_sink quiet;
    struct diag_sink *console;
};

static void pass_on_trouble(struct diag_sink *sink, enum diag_level level, const char *line)
{
    struct diag_sink *console = OWNER_OF(sink, struct reading, quiet)->console;
    if (level != DIAG_INFO)
        console->write(console, level, line);
}

static void on_done(struct role_host *host, int exit_status)
{
    OWNER_OF(host, struct reading, host)->exit_status = exit_status;
    loop_stop(host->core);
}

/* A stream that has ended is read to its end, so that an abort is reported. */
static int choose_range(const struct read_order *order, struct error *err)
{
    struct conf *conf = order->conf;
    const struct until_conf until = conf_until(&conf->receiver);
    char end[24];
    if (conf_from(&conf->receiver).point == FROM_RESUME &&
        conf_set(conf, "receiver.from", "oldest", ORIGIN, err) < 0)
        return error_code(err);
    if (order->follows || until.position != UINT64_MAX || until.time.kind != MOMENT_NONE ||
        strcmp(json_find_text(order->status, "state"), "open") != 0)
        return 0;
    text_format(end, sizeof(end), "%" PRIu64, json_find_count(order->status, "end.position"));
    return conf_set(conf, "receiver.until", end, ORIGIN, err);
}

/* Under a name of its own, it is no rival to any receiver. With "discard" it has no cursor. */
static int configure(const struct read_order *order, struct core *core, struct error *err)
{
    char name[NAME_BYTES];
    char stream[NAME_BYTES];
    uint64_t tag = 0;
    core_random(core, &tag, sizeof(tag));
    const char *const settings[][2] = {
        { "pipeline.stream", text_format(stream, sizeof(stream), "%s", order->stream) },
        { "receiver.name", text_format(name, sizeof(name), "read-%015" PRIx64, tag >> 4) },
        { "receiver.output", "discard" },
        { "receiver.lag", "catch_up" },
        { "broker_to_receiver.channels", "auto" },
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (conf_set(order->conf, settings[i][0], settings[i][1], ORIGIN, err) < 0)
            return error_code(err);
    return choose_range(order, err);
}

static int receive(struct reading *reading, const struct destination *broker, struct error *err)
{
    struct receiver_setup setup = { client_role_host(&reading->host), .broker = *broker };
    struct receiver *receiver = NULL;
    if (lines_open(&setup.output, reading->host.core, err) < 0)
        return error_code(err);
    int status = receiver_start(&receiver, &setup, err);
    if (status == 0)
        loop_run(reading->host.core);
    setup.output->ops->destroy(setup.output);
    if (status == 0)
        receiver_destroy(receiver);
    return status;
}

int stream_read(const struct read_order *order)
{
    struct reading reading = {
        .host = { .conf = order->conf, .find_transport = transport_find, .on_done = on_done },
        .quiet = { pass_on_trouble },
        .console = diag_get_sink(),
    };
    struct role_host *host = &reading.host;
    struct error err;
    /* It would count as one of the receivers that the sender waits for. */
    if (!json_is_true(json_find(order->status, "persists"))) {
        diag_error("weir stream read needs a log, and the broker has passthrough_persist = false");
        return EXIT_USAGE;
    }
    if (stats_create(&host->stats, NULL, ROLE_RECEIVER, &err) < 0)
        return error_report(&err, EXIT_FAILURE);
    diag_set_sink(&reading.quiet);
    if (loop_create(&host->core, &err) < 0 || configure(order, host->core, &err) < 0 ||
        receive(&reading, order->broker, &err) < 0)
        reading.exit_status = error_report(&err, EXIT_FAILURE);
    if (host->core != NULL)
        loop_destroy(host->core);
    diag_set_sink(reading.console);
    stats_destroy(host->stats);
    return reading.exit_status;
}
