#include "reactor/thread.h"

#include <signal.h>
#include <string.h>

static void *begin(void *argument)
{
    const struct thread *thread = argument;
    diag_set_sink(thread->sink);
    return thread->run(thread->argument);
}

int thread_start(struct thread *thread, void *(*run)(void *argument), void *argument,
                 struct error *err)
{
    /* Blocked, a fault would kill with no report, and a background job could not read a terminal.
     */
    static const int unblocked[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGTTIN };
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(unblocked); i++)
        sigdelset(&blocked, unblocked[i]);
    *thread = (struct thread){ .run = run, .argument = argument, .sink = diag_get_sink() };
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int status = pthread_create(&thread->id, NULL, begin, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status == 0)
        return 0;
    return error_set(err, -ERROR_SHORTAGE, "cannot start a thread: %s; check \"ulimit -u\"",
                     strerror(status));
}
