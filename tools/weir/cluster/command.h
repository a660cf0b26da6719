#pragma once

int cluster_command(int argc, char *argv[]);
