#pragma once

int conf_command(int argc, char *argv[]);
