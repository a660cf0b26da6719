#pragma once

int dataset_command(int argc, char *argv[]);
