/* SIGINT and SIGTERM as requests to end in good order. */
#pragma once

void interrupt_catch(void);
/* How many have come. */
unsigned interrupt_count(void);
