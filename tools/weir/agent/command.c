/* Listens for coordinators, and gives each a process of its own. */
#include "weir/agent/command.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "daemon/flags.h"
#include "daemon/service.h"
#include "weir/agent/relay.h"
#include "weir/control/interrupt.h"
#include "weir/control/secure.h"

#define CALLERS_MAX 64

static const char usage[] =
    "Usage: weir agent [FILE]... --listen ADDRESS --allow DIR [--allow DIR]... [-s KEY=VALUE]...\n"
    "Lets \"weir run --hosts\" start Weir's daemons on this host. Of the configuration it takes\n"
    "only pipeline.key_file, which a coordinator must have too.\n\n"
    "      --listen ADDRESS  HOST or HOST:PORT; the port is 7471 by default\n"
    "      --allow DIR       a folder that runs may read and write; the first is the current one\n"
    "  -s, --set KEY=VALUE   set one key; a later file or -s wins\n\n"
    "Example:\n  weir agent --listen 0.0.0.0 --allow /scratch -s pipeline.key_file=weir.key\n\n"
    "Exit status: 0 stopped by a signal, 2 bad usage or configuration.\n";

enum {
    FLAG_OPERAND = 1,
    FLAG_LISTEN = FLAG_OWN,
    FLAG_ALLOW,
};

struct post {
    struct conf conf;
    struct charter charter;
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
    if (relay_serve(control, hello, &post->charter, &err) < 0)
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

static void serve(struct post *post)
{
    struct control control;
    pid_t self = getpid();
    while (interrupt_count() == 0) {
        control_wait(NULL, 0, &post->listener, post->caller_count < CALLERS_MAX, FOREVER);
        service_say_alive(clock_now_ns());
        forget_finished(post);
        if (post->caller_count == CALLERS_MAX ||
            !secure_accept(&control, post->context, post->listener))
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

static int open_post(struct post *post, const char *where, struct error *err)
{
    struct address address;
    const struct fence *fence = &post->charter.fence;
    if (conf_load_key(&post->conf, err) < 0)
        return error_code(err);
    if (!post->conf.pipeline.key.is_set)
        return error_set(err, -EINVAL,
                         "an agent needs a key; make one with \"weir keygen\", and set "
                         "pipeline.key_file");
    if (secure_address(&address, where, err) < 0 ||
        (post->listener = secure_listen(&address, err)) < 0)
        return error_prefix(err, "--listen");
    if (chdir(fence->folders[0]) < 0)
        return error_system(err, -errno, "cannot enter %s", fence->folders[0]);
    post->context = secure_create(&post->conf.pipeline.key, "");
    interrupt_catch();
    diag_info("listening on %s port %u, for runs under %s%s", address.host, address.port,
              fence->folders[0], fence->count > 1 ? " and the other folders" : "");
    service_say_ready();
    return 0;
}

static int parse_and_serve(struct post *post, int argc, char *argv[])
{
    static const struct option flags[] = {
        { "conf", required_argument, NULL, 'c' },
        { "set", required_argument, NULL, 's' },
        { "listen", required_argument, NULL, FLAG_LISTEN },
        { "allow", required_argument, NULL, FLAG_ALLOW },
        COMMON_FLAGS,
    };
    const char *where = NULL;
    struct error err;
    int status = 0;
    for (int flag = 0;
         status == 0 && (flag = getopt_long(argc, argv, "-:hc:s:", flags, NULL)) != -1;) {
        if (flag == FLAG_LISTEN)
            where = optarg;
        else if (flag == FLAG_ALLOW)
            status = fence_add(&post->charter.fence, optarg, &err) < 0
                         ? error_prefix(&err, "--allow")
                         : 0;
        else if (flag == FLAG_OPERAND || flag == 'c' || flag == 's')
            status = (flag == 's' ? conf_assign : conf_load_file)(&post->conf, optarg, &err);
        else
            return flags_finish(flag, argv, usage);
    }
    for (; status == 0 && optind < argc; optind++)
        status = conf_load_file(&post->conf, argv[optind], &err);
    if (status == 0 && (where == NULL || post->charter.fence.count == 0))
        return flags_mistake("an agent needs %s",
                             where == NULL ? "--listen ADDRESS" : "--allow DIR");
    if (status < 0 || open_post(post, where, &err) < 0)
        return error_report(&err, service_start_status(err.code));
    serve(post);
    return EXIT_SUCCESS;
}

int agent_command(int argc, char *argv[])
{
    struct post post = { .charter.leaves_group = true, .listener = -1 };
    service_start();
    conf_init(&post.conf);
    int status = parse_and_serve(&post, argc, argv);
    secure_destroy(post.context);
    fence_destroy(&post.charter.fence);
    conf_destroy(&post.conf);
    return status;
}
