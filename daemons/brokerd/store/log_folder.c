#include "brokerd/store/log_folder.h"

#include "base/diag.h"
#include "store/modes.h"

/* Only a file's owner can change its mode. A log that others can read is still served. */
static int take(struct log_folder *folder, const char *log_dir, struct error *err)
{
    struct disk *disk = NULL;
    struct error why_not;
    if ((folder->lock_file = files_lock(log_dir, err)) < 0 ||
        files_create(&disk, NULL, ENGINE_THREADS, false, err) < 0)
        return error_code(err);
    if (log_make_private(disk, log_dir, &why_not) < 0)
        diag_warning("%s; make the broker's user the owner of the log", why_not.text);
    files_destroy(disk);
    return 0;
}

int log_folder_open(struct log_folder *folder, const struct conf *conf, bool is_real,
                    struct error *err)
{
    struct error why_not;
    if (!conf_persists(&conf->broker))
        return 0;
    folder->engine = conf->broker.io_engine;
    if (files_choose_engine(&folder->engine, &why_not) < 0) {
        *err = why_not;
        return conf_blame(conf, "broker.io_engine", err);
    }
    if (files_probe(conf->broker.log_dir, is_real, &folder->direct_io, err) < 0 ||
        (is_real && take(folder, conf->broker.log_dir, err) < 0))
        return conf_blame(conf, "broker.log_dir", err);
    if (why_not.code != 0)
        diag_warning("%s. Using threads, which is just as durable", why_not.text);
    if (!folder->direct_io.works)
        diag_warning("%s does not take O_DIRECT. Writing through the page cache, which is just as "
                     "durable",
                     conf->broker.log_dir);
    return 0;
}

void log_folder_announce(const struct log_folder *folder, const struct role_host *host)
{
    const struct broker_conf *conf = &host->conf->broker;
    const char *strategy = forward_strategy_names[conf->forward_strategy];
    if (!conf_persists(conf)) {
        diag_info("forwarding by %s, and keeping no log", strategy);
        return;
    }
    stats_set_fact(host->stats, FACT_io_engine, io_engine_names[folder->engine]);
    stats_set_fact(host->stats, FACT_direct_io, folder->direct_io.works ? "true" : "false");
    diag_info("forwarding by %s, with %s; writing the log in %s by %s%s", strategy,
              conf->forward_strategy == FORWARD_PASSTHROUGH ? "acks that wait for the receivers"
                                                            : ack_timing_names[conf->ack_timing],
              conf->log_dir, io_engine_names[folder->engine],
              folder->direct_io.works ? " and O_DIRECT" : "");
}
