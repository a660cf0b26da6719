#include "daemon/console.h"

#include <errno.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/moment.h"

static bool shows_time;
static bool suits_journal;

struct console_line console_format(enum diag_level level, const char *line, uint64_t unix_ns)
{
    static const struct {
        const char *priority;
        const char *label;
    } levels[] = {
        [DIAG_INFO] = { SD_INFO, "" },
        [DIAG_WARNING] = { SD_WARNING, "warning: " },
        [DIAG_ERROR] = { SD_ERR, "error: " },
    };
    struct console_line out;
    out.text[0] = '\0';
    if (shows_time && !suits_journal) /* to the millisecond */
        text_format(out.text, sizeof(out.text), "%.23sZ ", format_time(unix_ns).text);
    if (suits_journal)
        text_append(out.text, sizeof(out.text), "%s", levels[level].priority);
    else
        text_append(out.text, sizeof(out.text), "%.64s: ", program_invocation_short_name);
    text_append(out.text, sizeof(out.text), "%s%s\n", levels[level].label, line);
    return out;
}

static void print(struct diag_sink *sink, enum diag_level level, const char *line)
{
    fputs(console_format(level, line, clock_unix_ns()).text, stderr);
}

void console_start(void)
{
    static struct diag_sink console = { print };
    diag_set_sink(&console);
}

void console_show_time(void)
{
    shows_time = true;
}

void console_suit_journal(void)
{
    suits_journal = true;
}
