#pragma once

int compare_command(int argc, char *argv[]);
