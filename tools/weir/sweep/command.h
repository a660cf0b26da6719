#pragma once

int sweep_command(int argc, char *argv[]);
