#include "daemon/service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/diag.h"

#define FEEDS_PER_TIMEOUT 4

static uint64_t watchdog_us;
static uint64_t fed_ns;

/* The journal adds the program's name itself. */
static void print_for_journal(struct diag_sink *sink, enum diag_level level, const char *line)
{
    static const char *const prefixes[] = {
        [DIAG_INFO] = SD_INFO,
        [DIAG_WARNING] = SD_WARNING "warning: ",
        [DIAG_ERROR] = SD_ERR "error: ",
    };
    fprintf(stderr, "%s%s\n", prefixes[level], line);
}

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
    static struct diag_sink journal = { print_for_journal };
    if (writes_to_journal())
        diag_set_sink(&journal);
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
