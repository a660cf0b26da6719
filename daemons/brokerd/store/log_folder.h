/* The folder that holds all of a broker's logs. It is checked and locked before the broker starts.
 */
#pragma once

#include "daemon/role.h"
#include "reactor/files.h"

struct log_folder {
    enum io_engine engine;
    struct direct_io direct_io;
    int lock_file;
};

/* Does nothing for a broker that keeps no log. Without `is_real` it only checks. */
int log_folder_open(struct log_folder *folder, const struct conf *conf, bool is_real,
                    struct error *err);
/* Says how the broker forwards and stores, in its diagnostics and its counter file. */
void log_folder_announce(const struct log_folder *folder, const struct role_host *host);
