/* weir log: reads a log folder without a broker. */
#pragma once

int log_command(int argc, char *argv[]);
