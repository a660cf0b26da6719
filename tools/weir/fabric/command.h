#pragma once

int fabric_command(int argc, char *argv[]);
