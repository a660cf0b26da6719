/* weir stream: asks a live broker about its streams, or to change one. */
#pragma once

int stream_command(int argc, char *argv[]);
