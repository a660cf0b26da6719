/* weir run: one pipeline, from the command line to its report. */
#pragma once

int run_command(int argc, char *argv[]);
