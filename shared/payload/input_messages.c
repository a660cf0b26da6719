/* This check is apart from input.c, so that a bare client links none of the daemons' inputs. */
#include "payload/input.h"

int input_check_messages(const struct conf *conf, const char *name, struct error *err)
{
    enum framing framing = conf->sender.framing;
    if (framing == FRAMING_BYTES || framing == FRAMING_LENGTH_PREFIXED)
        return 0;
    error_format(err, -ERROR_CONFLICT,
                 "%s sends whole messages of any content; use bytes, or length_prefixed for "
                 "files that keep their lengths",
                 name);
    return conf_blame(conf, "sender.framing", err);
}
