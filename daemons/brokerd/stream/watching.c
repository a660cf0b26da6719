#include "brokerd/stream/watching.h"

#include <stdlib.h>

#include "brokerd/cluster/directory.h"
#include "brokerd/store/catalog.h"
#include "brokerd/store/pattern_store.h"
#include "brokerd/stream/merger.h"
#include "daemon/allocate.h"

#define SAVE_REST_NS SECOND
#define ETCD_PATIENCE_NS (2 * SECOND)
#define ANSWER_BYTES_MAX (32 * KIB)

struct watching {
    struct watch watch;
    bool is_watching;          /* so the watch is in the table */
    bool has_told_all;         /* that existed at the start */
    uint64_t resave_ns;        /* when to try again to save the pattern */
    struct merger merger;      /* where a watch has relays */
    uint64_t told_unreachable; /* as the merger counts */
    bool has_warned;           /* that etcd lacks the pattern */
    /* The helper owns these while the job runs. */
    bool must_save;
    bool must_list;
    struct error save_error;
    struct error list_error;
};

static const struct broker_setup *setup_of(const struct operator_request *request)
{
    return &request->requests->broker->setup;
}

static void use_disks(struct job *job)
{
    struct operator_request *request = OWNER_OF(job, struct operator_request, job);
    struct watching *self = request->state;
    if (self->must_save)
        self->must_save =
            pattern_store_save(setup_of(request), &self->watch.pattern, &self->save_error) < 0;
    if (self->must_list)
        pattern_store_list(request->requests->broker, &self->watch, &self->list_error);
    self->must_list = false;
}

/* A relay may have brought the pattern here just after it was dropped. */
static void destroy(struct operator_request *request)
{
    const struct broker_setup *setup = setup_of(request);
    struct watching *self = request->state;
    const struct pattern *pattern = &self->watch.pattern;
    if (self->is_watching)
        watchers_remove(setup->watchers, &self->watch);
    if (request->is_relayed && setup->directory != NULL &&
        !watchers_include(setup->watchers, pattern) &&
        directory_has_pattern(setup->directory, pattern, false))
        patterns_drop(setup->patterns, pattern);
    merger_destroy(&self->merger);
    free(self);
}

static struct watching *create(struct operator_request *request, const char *receiver)
{
    struct watching *self = request->state = allocate(1, sizeof(*self));
    request->destroy_state = destroy;
    self->watch.pattern = pattern_make(receiver, request->pattern);
    self->watch.core_index = setup_of(request)->core_index;
    return self;
}

/* The watch is in the table before the disks are listed, so no stream falls between the two. */
static int begin_watching(struct operator_request *request, struct error *err)
{
    const struct broker_setup *setup = setup_of(request);
    const struct hello *hello = &request->link->hello;
    bool is_kept = hello->keeps_cursor && hello->name[0] != '\0' &&
                   pattern_store_is_used(request->requests->broker);
    struct watching *self = create(request, is_kept ? hello->name : "");
    if (is_kept && patterns_add(setup->patterns, &self->watch.pattern, err) < 0)
        return error_code(err);
    watchers_add(setup->watchers, &self->watch);
    self->is_watching = self->must_list = request->stays_open = true;
    self->must_save = is_kept && setup->directory == NULL;
    if (relays_are_needed(request))
        merger_init(&self->merger, request);
    if (is_kept && relays_are_needed(request))
        directory_put_pattern(setup->directory, &self->watch.pattern, true);
    if (is_kept && !request->is_relayed)
        diag_info("receiver %s follows the pattern %s from %s", hello->name, request->pattern,
                  link_caller(request->link).text);
    if (setup->catalog != NULL && setup->catalog->absence.code != 0)
        link_notify(request->link, setup->catalog->absence.text);
    request_start_job(request, use_disks);
    return REQUEST_WAITS;
}

/* The receiver is served meanwhile, since that may be what makes room on a full disk. */
static void save_again(struct operator_request *request, struct watching *self)
{
    struct core *core = request->requests->broker->core;
    char text[2 * ERROR_TEXT_BYTES];
    if (self->resave_ns == 0) {
        text_format(text, sizeof(text), "the pattern %s is not yet durable: %s; trying again",
                    request->pattern, self->save_error.text);
        diag_warning("%s", text);
        link_notify(request->link, text);
    } else if (core_now(core) >= self->resave_ns) {
        request_start_job(request, use_disks);
    } else {
        return;
    }
    self->resave_ns = core_now(core) + SAVE_REST_NS;
    timer_set(core, &request->timer, self->resave_ns);
}

static void tell_listed(struct operator_request *request, struct watching *self)
{
    uint64_t count = self->merger.unreachable_count;
    if (!self->has_told_all || count != self->told_unreachable)
        request_answer(request, FRAME_LISTED, &count, request->relays != NULL ? sizeof(count) : 0);
    self->has_told_all = true;
    self->told_unreachable = count;
}

static void pass_news_on(struct operator_request *request, struct watching *self,
                         struct watch *watch)
{
    struct news news;
    while (request->answer_bytes < ANSWER_BYTES_MAX) {
        if (!watchers_take(setup_of(request)->watchers, watch, &news)) {
            tell_listed(request, self);
            break;
        }
        request_answer(request, FRAME_NEWS, &news, sizeof(news));
    }
    if (request->answer_bytes > 0)
        link_wake(request->link);
}

/* Returns whether the watcher may go ahead. Brokers that are up have the pattern from the relays.
 */
static bool keep_in_etcd(struct operator_request *request, struct watching *self)
{
    const struct broker_setup *setup = setup_of(request);
    const struct pattern *pattern = &self->watch.pattern;
    uint64_t until_ns = request->began_ns + ETCD_PATIENCE_NS;
    struct error err = { 0, "etcd is slow to answer" };
    char text[2 * ERROR_TEXT_BYTES];
    if (pattern->receiver[0] == '\0')
        return true;
    /* An operator whose broker did not know of this watcher may have dropped it. */
    if (!patterns_include(setup->patterns, pattern) &&
        patterns_add(setup->patterns, pattern, &(struct error){ 0 }) == 0)
        directory_put_pattern(setup->directory, pattern, true);
    if (self->has_told_all || self->has_warned ||
        directory_has_pattern(setup->directory, pattern, true))
        return true;
    if (directory_check_etcd(setup->directory, &err) == 0 &&
        core_now(request->requests->broker->core) < until_ns) {
        request_wake_at(request, until_ns);
        return false;
    }
    text_format(text, sizeof(text), "the pattern %s is not yet durable: %s; trying again",
                request->pattern, err.text);
    diag_warning("%s", text);
    link_notify(request->link, text);
    return self->has_warned = true;
}

static int watch_cluster(struct operator_request *request, struct watching *self, struct error *err)
{
    struct directory *directory = setup_of(request)->directory;
    if (directory_find_informed(directory) != directory_identity(directory))
        return error_set(err, -ERROR_REJOIN, "it has lost etcd, and hears of no new streams");
    relays_pump(request->relays);
    merger_pump(&self->merger, &self->watch);
    if (keep_in_etcd(request, self) && self->merger.has_listed)
        pass_news_on(request, self, &self->merger.out);
    return REQUEST_WAITS;
}

static int watch(struct operator_request *request, struct error *err)
{
    struct watching *self = request->state;
    if (self == NULL)
        return begin_watching(request, err);
    if ((*err = self->list_error).code != 0)
        return error_code(err);
    bool has_listed =
        self->has_told_all || watchers_have_answered(setup_of(request)->watchers, &self->watch);
    if (has_listed && request->relays != NULL)
        return watch_cluster(request, self, err);
    if (has_listed)
        pass_news_on(request, self, &self->watch);
    if (self->must_save)
        save_again(request, self);
    return REQUEST_WAITS;
}

static int list_patterns(struct operator_request *request)
{
    struct pattern_list list;
    patterns_copy(setup_of(request)->patterns, &list);
    for (const struct pattern *pattern = list.items; pattern < list.items + list.count; pattern++) {
        struct pattern_frame frame = pattern_frame_make(pattern->text);
        memcpy(frame.receiver, pattern->receiver, sizeof(frame.receiver));
        frame.is_attached = watchers_include(setup_of(request)->watchers, pattern);
        request_answer(request, FRAME_PATTERN, &frame, sizeof(frame));
    }
    return REQUEST_IS_DONE;
}

/* Every broker that is up has dropped it by the end, so that its cursors can be dropped next. */
static int await_drop(struct operator_request *request, const struct pattern *pattern,
                      struct error *err)
{
    struct directory *directory = setup_of(request)->directory;
    if (request->relays == NULL && !directory_has_pattern(directory, pattern, false))
        return directory_check_etcd(directory, err) < 0
                   ? error_prefix(err, "the pattern may still be dropped")
                   : REQUEST_WAITS;
    if (request->relays == NULL)
        relays_start(request);
    relays_pump(request->relays);
    return relays_have_ended(request->relays) ? list_patterns(request) : REQUEST_WAITS;
}

static int drop_pattern(struct operator_request *request, struct error *err)
{
    const struct broker_setup *setup = setup_of(request);
    struct watching *self = request->state;
    if (self != NULL && setup->directory != NULL)
        return await_drop(request, &self->watch.pattern, err);
    if (self != NULL) {
        *err = self->save_error;
        return self->must_save ? error_code(err) : list_patterns(request);
    }
    self = create(request, request->link->hello.name);
    const struct pattern *pattern = &self->watch.pattern;
    if (watchers_include(setup->watchers, pattern))
        return error_set(err, -EBUSY, "receiver %s is attached; stop it first", pattern->receiver);
    if (relays_are_needed(request) && directory_check_etcd(setup->directory, err) < 0)
        return error_prefix(err, "it needs etcd to drop a pattern");
    if (patterns_include(setup->patterns, pattern))
        diag_info("an operator at %s has dropped the pattern %s of %s",
                  link_caller(request->link).text, pattern->text, pattern->receiver);
    patterns_drop(setup->patterns, pattern);
    if (relays_are_needed(request)) {
        directory_put_pattern(setup->directory, pattern, false);
        return await_drop(request, pattern, err);
    }
    if (setup->directory != NULL)
        return REQUEST_IS_DONE;
    self->must_save = true;
    request_start_job(request, use_disks);
    return REQUEST_WAITS;
}

int watching_step(struct operator_request *request, struct error *err)
{
    const struct hello *hello = &request->link->hello;
    if (hello->request == REQUEST_PATTERNS && hello->name[0] == '\0')
        return list_patterns(request);
    if (request->pattern[0] == '\0' || request->is_job_running)
        return REQUEST_WAITS;
    return hello->request == REQUEST_WATCH ? watch(request, err) : drop_pattern(request, err);
}
