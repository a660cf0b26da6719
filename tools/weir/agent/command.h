#pragma once

int agent_command(int argc, char *argv[]);
