/* weir doctor */
#pragma once

int doctor_command(int argc, char *argv[]);
