/* Listens for coordinators, and gives each a process of its own. */
#include "weir/agent/command.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "daemon/console.h"
#include "daemon/service.h"
#include "weir/agent/relay.h"
#include "weir/common/command.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"

#define CALLERS_MAX 64

static const char usage[] =
    "Usage: weir agent [FILE]... --listen ADDRESS --allow DIR [--allow DIR]... [-s KEY=VALUE]...\n"
    "Lets \"weir run --hosts\" start Weir's daemons on this host. Of the configuration it takes\n"
    "only pipeline.key_file, which a coordinator must have too.\n\n"
    "      --listen ADDRESS  HOST or HOST:PORT; the port is 7471 by default\n"
    "      --allow DIR       a folder that runs may read and write; the first is the current one\n"
    "  -c, --conf FILE       the same as FILE\n"
    "  -s, --set KEY=VALUE   set one key; a later file or -s wins\n\n"
    "Example:\n  weir agent --listen 0.0.0.0 --allow /scratch -s pipeline.key_file=weir.key\n\n"
    "Exit status: 0 stopped by a signal, 2 bad usage or configuration.\n";

enum {
    FLAG_LISTEN = FLAG_OWN,
    FLAG_ALLOW,
};

struct post {
    struct conf conf;
    struct agent_policy policy;
    const char *where; /* to listen */
    SSL_CTX *context;
    int listener;
    pid_t callers[CALLERS_MAX];
    size_t caller_count;
};

static _Noreturn void serve_caller(const struct post *post, struct control *control, pid_t parent)
{
    const struct address caller = secure_end(control, false);
    struct error err;
    close(post->listener);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    json_t *hello = getppid() == parent ? control_await(control) : NULL;
    if (hello == NULL) {
        diag_warning("refused %s: %s%s", caller.host, control->error.text,
                     control->error.code == -EKEYREJECTED ? "; it needs this agent's key" : "");
        _exit(EXIT_FAILURE);
    }
    diag_info("serving %s", caller.host);
    if (relay_serve(control, hello, &post->policy, &err) < 0)
        diag_warning("stopped serving %s, and cleaned up: %s", caller.host, err.text);
    else
        diag_info("done with %s", caller.host);
    _exit(EXIT_SUCCESS);
}

static void forget_finished(struct post *post)
{
    for (size_t i = post->caller_count; i-- > 0;)
        if (waitpid(post->callers[i], NULL, WNOHANG) != 0)
            post->callers[i] = post->callers[--post->caller_count];
}

/* A file that has become unusable leaves the key as it is. */
static void renew_key(struct post *post)
{
    const struct pipeline_conf *pipeline = &post->conf.pipeline;
    const struct key old = keyring_first(pipeline->keyring);
    struct key_set set = { .count = 1 };
    struct error err;
    if (pipeline->key_path == NULL || key_load(set.keys, pipeline->key_path, &err) < 0 ||
        key_equal(&old, set.keys))
        return;
    diag_info("%s holds a new key, which is used from here on", pipeline->key_file);
    keyring_replace(pipeline->keyring, &set);
    secure_destroy(post->context);
    post->context = secure_create(set.keys, "");
}

static void serve(struct post *post)
{
    struct control control;
    pid_t self = getpid();
    while (interrupt_count() == 0) {
        control_wait(NULL, 0, &post->listener, post->caller_count < CALLERS_MAX, FOREVER);
        service_say_alive(clock_now_ns());
        forget_finished(post);
        if (post->caller_count == CALLERS_MAX ||
            poll(&(struct pollfd){ .fd = post->listener, .events = POLLIN }, 1, 0) <= 0)
            continue;
        renew_key(post);
        if (!secure_accept(&control, post->context, post->listener))
            continue;
        pid_t pid = fork();
        if (pid == 0)
            serve_caller(post, &control, self);
        if (pid > 0)
            post->callers[post->caller_count++] = pid;
        control_close(&control);
    }
    service_say_stopping();
    for (size_t i = 0; i < post->caller_count; i++)
        kill(post->callers[i], SIGTERM);
    while (wait(NULL) > 0)
        continue;
}

static int open_post(struct post *post, struct error *err)
{
    struct address address;
    const struct allowed_paths *allowed = &post->policy.allowed;
    if (conf_load_key(&post->conf, err) < 0)
        return error_code(err);
    const struct key key = keyring_first(post->conf.pipeline.keyring);
    if (!key.is_set)
        return error_set(err, -EINVAL,
                         "an agent needs a key; make one with \"weir keygen\", and set "
                         "pipeline.key_file");
    if (secure_address(&address, post->where, err) < 0 ||
        (post->listener = secure_listen(&address, err)) < 0)
        return error_prefix(err, "--listen");
    if (chdir(allowed->folders[0]) < 0)
        return error_system(err, -errno, "cannot enter %s", allowed->folders[0]);
    post->context = secure_create(&key, "");
    interrupt_catch();
    diag_info("listening on %s port %u, for runs under %s%s", address.host, address.port,
              allowed->folders[0], allowed->count > 1 ? " and the other folders" : "");
    service_say_ready();
    return 0;
}

static int take_flag(void *context, int flag, const char *value, struct error *err)
{
    struct post *post = context;
    switch (flag) {
    case FLAG_LISTEN:
        post->where = value;
        return 0;
    case FLAG_ALLOW:
        return allowed_paths_add(&post->policy.allowed, value, err) < 0
                   ? error_prefix(err, "--allow")
                   : 0;
    default:
        return command_take_conf(&post->conf, flag, value, err);
    }
}

static int open_and_serve(struct post *post)
{
    struct error err;
    if (post->where == NULL)
        return flags_mistake("an agent needs --listen ADDRESS");
    if (post->policy.allowed.count == 0)
        return flags_mistake("an agent needs --allow DIR");
    console_show_time();
    if (open_post(post, &err) < 0)
        return error_report(&err, service_start_status(err.code));
    serve(post);
    return EXIT_SUCCESS;
}

int agent_command(int argc, char *argv[])
{
    static const struct option flags[] = {
        { "listen", required_argument, NULL, FLAG_LISTEN },
        { "allow", required_argument, NULL, FLAG_ALLOW },
        CONF_FLAGS,
        COMMON_FLAGS,
    };
    struct post post = { .policy.leaves_group = true, .listener = -1 };
    service_start();
    conf_init(&post.conf);
    int status = command_parse(&(struct syntax){ usage, flags, take_flag }, &post, argc, argv);
    if (status == COMMAND_GOES_ON)
        status = open_and_serve(&post);
    secure_destroy(post.context);
    allowed_paths_destroy(&post.policy.allowed);
    conf_destroy(&post.conf);
    return status;
}
