#include "weir/run/mix.h"

#include "conf/workload.h"
#include "daemon/allocate.h"
#include "weir/run/period.h"

#define PREFIX_DIGITS 12
#define PREPARING_POLL_MS 20
#define POLL_MS 100

int mix_lay_out(struct run *run)
{
    struct mix_target target;
    if (workload_read_target(run->conf, &target, &run->error) < 0)
        return error_code(&run->error);
    return layout_make_for_mix(&run->record.layout, &run->plan->wanted,
                               target.kind == TARGET_BROKER, replicas_asked(run->conf), run->hosts,
                               &run->error);
}

static struct host *host_of_load(const struct run *run, size_t load)
{
    const struct layout *layout = &run->record.layout;
    return &run->hosts->items[layout->instances[layout_sender(layout, load)].host];
}

/* A broker that has failed is the better explanation, so run_poll() goes first. */
static int poll_loads(struct run *run, uint64_t wait_ms, const char *goal, bool *is_reached)
{
    if (run_poll(run, wait_ms, false) < 0)
        return error_code(&run->error);
    *is_reached = true;
    for (size_t i = 0; i < run->record.layout.streams; i++) {
        const struct host *host = host_of_load(run, i);
        const json_t *load =
            json_array_get(run->record.latest.loads, (size_t)(host - run->hosts->items));
        *is_reached &= json_is_true(json_find(load, goal));
        if (json_find(load, "error") != NULL) {
            error_format(&run->error, -EIO, "%s", json_find_text(load, "error"));
            return hosts_add_context(run->hosts, host, &run->error);
        }
    }
    return 0;
}

int mix_prepare(struct run *run)
{
    char digits[KEY_DIGITS + 1];
    if (key_invent(digits, &run->error) < 0)
        return error_code(&run->error);
    for (size_t i = 0; i < run->record.layout.streams; i++)
        host_of_load(run, i)->request =
            json_pack("{ss so so sb s[]}", "op", "start_mix", "prefix",
                      json_sprintf("mix-%.*s-%zu", PREFIX_DIGITS, digits, i), "warmup_ns",
                      json_count(run->plan->warmup_ns), "keep", run->plan->keeps_log, "daemons");
    if (run_ask_about(run, "start_mix", ROLE_BIT(ROLE_SENDER), false) < 0) {
        run->is_usage_error = true;
        return error_code(&run->error);
    }
    for (bool is_ready = false; !is_ready;)
        if (poll_loads(run, PREPARING_POLL_MS, "is_ready", &is_ready) < 0)
            return error_code(&run->error);
    run->record.warm.daemons = json_incref(run->record.latest.daemons);
    return 0;
}

/* What is put is sent and durable at once, since it counts only then. */
static void note_progress(struct run *run)
{
    struct record *record = &run->record;
    uint64_t moved = 0;
    if (record->timelines == NULL)
        record->timelines = allocate(run->hosts->count, sizeof(*record->timelines));
    JSON_EACH(load, record->latest.loads) {
        uint64_t put = json_find_count(load, "bytes_put");
        uint64_t got = json_find_count(load, "bytes_got");
        uint64_t now_ns = json_find_count(run->hosts->items[load_index].reply, "now_ns");
        timeline_add(&record->timelines[load_index],
                     (struct timeline_point){ now_ns, { put, put, got } });
        moved += put + got;
    }
    if (run->plan->on_progress != NULL)
        run->plan->on_progress(moved, UINT64_MAX, NULL);
}

int mix_watch(struct run *run)
{
    for (bool is_done = false; !is_done; note_progress(run))
        if (poll_loads(run, POLL_MS, "is_done", &is_done) < 0)
            return error_code(&run->error);
    return 0;
}
