#include "base/crypto.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* The wait has an end, since a signal handler may call exit() on a thread that is inside. */
#define LONGEST_WAIT_MS 5000

static atomic_uint inside_count;
static atomic_bool is_gone;

static void on_cleanup(void)
{
    is_gone = true;
    for (unsigned ms = 0; inside_count > 0 && ms < LONGEST_WAIT_MS; ms++)
        usleep(1000);
}

static void forget_parents_threads(void)
{
    inside_count = 0;
}

static void watch_for_cleanup(void)
{
    pthread_atfork(NULL, NULL, forget_parents_threads);
    OPENSSL_atexit(on_cleanup);
}

bool crypto_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_cleanup);
    inside_count++;
    if (!is_gone)
        return true;
    crypto_leave();
    return false;
}

void crypto_leave(void)
{
    inside_count--;
}
