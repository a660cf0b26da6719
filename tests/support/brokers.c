#include "support/brokers.h"

#include <unistd.h>

#include "base/clock.h"
#include "cluster/keys.h"

#define PATIENCE_NS (180 * SECOND)
#define NOBODY BROKERS_MAX

struct process *brokers[BROKERS_MAX];
struct etcd_server brokers_etcd;

static char common_settings[1024];

int brokers_leave(void **state)
{
    memset(brokers, 0, sizeof(brokers));
    brokers_etcd = (struct etcd_server){ 0 };
    return processes_leave(state);
}

const char *log_dir_of(unsigned number)
{
    static char folders[BROKERS_MAX][16];
    return text_format(folders[number], sizeof(folders[number]), "b%u/log", number);
}

static void rest(uint64_t since_ns, const char *awaited)
{
    usleep(10000);
    if (clock_now_ns() - since_ns < PATIENCE_NS)
        return;
    for (unsigned i = 0; i < BROKERS_MAX; i++)
        if (brokers[i] != NULL)
            fprintf(stderr, "--- b%u\n%s", i, errors_of(brokers[i]));
    fail_with("never came true: %s", awaited);
}

struct process *launch_broker(unsigned number, const char *settings)
{
    char all[2048];
    assert_true(number < BROKERS_MAX);
    text_format(all, sizeof(all), "broker.name=b%u broker.log_dir=%s %s %s %s", number,
                log_dir_of(number), brokers_etcd.settings, common_settings, settings);
    if (brokers[number] != NULL) {
        await_exit(brokers[number]);
        text_append(all, sizeof(all), " %s", address_of(brokers[number]));
    }
    return brokers[number] = start_broker(all);
}

static bool has_last_seen_up(struct process *broker, unsigned other)
{
    char subject[32];
    size_t length = strlen(text_format(subject, sizeof(subject), "broker b%u is ", other));
    const char *last = "";
    for (const char *at = errors_of(broker); (at = strstr(at, subject)) != NULL;)
        last = at += length;
    return strncmp(last, "up", strlen("up")) == 0;
}

static void await_acquaintance(unsigned number)
{
    uint64_t since_ns = clock_now_ns();
    await_message(brokers[number], "joined the cluster");
    for (unsigned i = 0; i < BROKERS_MAX; i++)
        while (i != number && brokers[i] != NULL && !brokers[i]->has_exited &&
               !(has_last_seen_up(brokers[i], number) && has_last_seen_up(brokers[number], i)))
            rest(since_ns, "the brokers know each other to be up");
}

struct process *join_broker(unsigned number, const char *settings)
{
    launch_broker(number, settings);
    await_acquaintance(number);
    return brokers[number];
}

void start_brokers(unsigned count, const char *settings)
{
    text_format(common_settings, sizeof(common_settings), "%s", settings);
    etcd_servers_start(&brokers_etcd, 1);
    for (unsigned i = 0; i < count; i++)
        launch_broker(i, "");
    for (unsigned i = 0; i < count; i++)
        await_acquaintance(i);
}

const char *any_broker(void)
{
    static char setting[1024];
    const char *separator = "";
    strcpy(setting, "cluster.brokers=");
    for (unsigned i = 0; i < BROKERS_MAX; i++) {
        if (brokers[i] == NULL)
            continue;
        const char *rails = brokers[i]->counters.file->facts[FACT_address];
        text_append(setting, sizeof(setting), "%s%.*s", separator, (int)strcspn(rails, ","), rails);
        separator = ",";
    }
    return setting;
}

/* etcdctl lists each key on one line, and its value on the next. */
static const char *find_value(const char *listing, const char *family, const char *name)
{
    static char value[2048];
    char key[256];
    const char *at = strstr(listing, text_format(key, sizeof(key), "/%s%s\n", family, name));
    if (at == NULL)
        return NULL;
    at += strlen(key);
    return text_format(value, sizeof(value), "%.*s", (int)strcspn(at, "\n"), at);
}

static unsigned find_primary(const char *stream, unsigned in_sync)
{
    const char *listing = etcd_server_ask(&brokers_etcd, "get --prefix /");
    struct stream_record record;
    struct broker_entry entry;
    char name[16];
    if (!keys_parse_record(find_value(listing, KEYS_OF_STREAMS, stream), &record) ||
        stream_record_count_in_sync(&record) != in_sync)
        return NOBODY;
    for (unsigned i = 0; i < BROKERS_MAX; i++) {
        text_format(name, sizeof(name), "b%u", i);
        if (keys_parse_broker(find_value(listing, KEYS_OF_BROKERS, name), &entry) &&
            entry.identity == record.replicas[0])
            return i;
    }
    return NOBODY;
}

unsigned await_successor(const char *stream, unsigned old, unsigned in_sync)
{
    char awaited[256];
    text_format(awaited, sizeof(awaited), "%s has %s primary, and %u replicas in sync", stream,
                old == NOBODY ? "a" : "another", in_sync);
    for (uint64_t since_ns = clock_now_ns();; rest(since_ns, awaited)) {
        unsigned primary = find_primary(stream, in_sync);
        if (primary != NOBODY && primary != old)
            return primary;
        usleep(50000); /* each look is a process */
    }
}

unsigned await_primary(const char *stream, unsigned in_sync)
{
    return await_successor(stream, NOBODY, in_sync);
}
