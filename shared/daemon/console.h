/* A program's diagnostics go to standard error, behind its name. */
#pragma once

/* Every main() calls this first. */
void console_start(void);
