#include "daemon/service.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/error.h"
#include "daemon/console.h"

#define FEEDS_PER_TIMEOUT 4

static uint64_t watchdog_us;
static uint64_t fed_ns;

/* The variable is inherited by processes whose standard error has since been redirected. */
static bool writes_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[64];
    return journal != NULL && fstat(STDERR_FILENO, &status) == 0 &&
           strcmp(journal, text_format(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev,
                                       (uintmax_t)status.st_ino)) == 0;
}

void service_start(void)
{
    if (writes_to_journal())
        console_suit_journal();
    if (sd_watchdog_enabled(false, &watchdog_us) <= 0)
        watchdog_us = 0;
}

int service_start_status(int code)
{
    return code == -EADDRNOTAVAIL && getenv("NOTIFY_SOCKET") != NULL ? EXIT_FAILURE : EXIT_USAGE;
}

void service_say_ready(void)
{
    sd_notify(false, "READY=1");
}

void service_say_reloading(void)
{
    sd_notify(false, "RELOADING=1");
}

void service_say_stopping(void)
{
    sd_notify(false, "STOPPING=1");
}

void service_say_alive(uint64_t all_ran_ns)
{
    if (watchdog_us == 0 || all_ran_ns < fed_ns + watchdog_us * MICROSECOND / FEEDS_PER_TIMEOUT)
        return;
    fed_ns = all_ran_ns;
    sd_notify(false, "WATCHDOG=1");
}
