/* weir keygen: makes the shared secret. */
#pragma once

int keygen_command(int argc, char *argv[]);
