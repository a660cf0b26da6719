#include "payload/output.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "conf/zeromq.h"
#include "payload/command.h"
#include "payload/dataset/unpacker.h"
#include "payload/gpu_output.h"
#include "payload/outfile.h"
#include "payload/writer.h"

static void finish_at_once(struct output *output, struct output_request *request)
{
    request->done(request);
}

static void discard_cancel(struct output *output)
{
}

static void discard_destroy(struct output *output)
{
    free(output);
}

static bool is_named(const struct conf *conf, const char *word)
{
    return strcmp(conf->receiver.output, word) == 0;
}

const char *output_path(const struct conf *conf)
{
    if (is_named(conf, "discard") || zeromq_is_named(conf->receiver.output))
        return "";
    return is_named(conf, "-") ? "/dev/stdout" : conf->receiver.output;
}

int output_refuse_tail(const char *name, const char *state, struct mark cursor, struct error *err)
{
    return error_set(err, -ERROR_CONFLICT,
                     "%s is %s, so it would lack what came before this receiver's cursor at %s; "
                     "set receiver.from to start for the whole stream, or to %" PRIu64
                     " for the rest",
                     name, state, format_mark(cursor).text, cursor.position);
}

static int unwritable(const struct conf *conf, int code, struct error *err)
{
    error_format(err, code, "cannot write %s: %s; %s", conf->receiver.output, strerror(-code),
                 code == -EROFS ? READ_ONLY_REMEDY
                                : "give a file, a folder, a FIFO, \"-\" or \"discard\"");
    return conf_blame(conf, "receiver.output", err);
}

static int check_zeromq(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    const char *key = outfile_rotates(receiver)           ? "receiver.rotate"
                      : receiver->unpack                  ? "receiver.unpack"
                      : receiver->framing != FRAMING_AUTO ? "receiver.framing"
                                                          : NULL;
    if (key != NULL)
        error_format(err, -EINVAL, "ZeroMQ gets each message as it is; leave this out");
    else if (zeromq_check_bind(receiver->output, false, conf, err) == 0)
        return 0;
    return conf_blame(conf, key != NULL ? key : "receiver.output", err);
}

/* A member's output must take single messages in any order, and say of each that it has it. */
static int check_member(const struct conf *conf, struct error *err)
{
    if (conf->command != NULL)
        error_format(err, -EINVAL,
                     "a command vouches for its input only when it exits, and so cannot be a "
                     "member; pipe \"sinkd -\" into it");
    else if (!zeromq_is_named(conf->receiver.output) && unpacker_is_needed(&conf->receiver))
        error_format(err, -EINVAL,
                     "a dataset cannot be unpacked from a share of its messages; leave this out");
    else if (!conf_is_set(conf, "receiver.output"))
        error_format(err, -EINVAL,
                     "with no output, this member would use up the group's messages; give it one, "
                     "or \"discard\" if that is meant");
    else
        return 0;
    return conf_blame(conf, "receiver.group", err);
}

int output_check(const struct conf *conf, struct error *err)
{
    const struct receiver_conf *receiver = &conf->receiver;
    char copy[PATH_MAX];
    struct stat status;
    bool is_path = !is_named(conf, "discard") && !is_named(conf, "-");
    if (receiver->gpu[0] != '\0' && gpu_output_check(conf, err) < 0)
        return error_code(err);
    if (conf_is_member(receiver) && check_member(conf, err) < 0)
        return error_code(err);
    if (conf->command != NULL && command_check(conf->command, err) < 0)
        return error_code(err);
    if (zeromq_is_named(receiver->output))
        return check_zeromq(conf, err);
    if (unpacker_is_needed(receiver))
        return unpacker_check(conf, err);
    bool exists = is_path && stat(receiver->output, &status) == 0;
    if (is_path && !exists && errno != ENOENT)
        return unwritable(conf, -errno, err);

    if (outfile_rotates(receiver) && (!is_path || (exists && !S_ISREG(status.st_mode)))) {
        error_format(err, -EINVAL, "only files can be rotated; give receiver.output a file's path");
        return conf_blame(conf, "receiver.rotate", err);
    }
    exists &= !outfile_rotates(receiver);
    const char *needed = exists ? receiver->output
                                : dirname(text_format(copy, sizeof(copy), "%s", receiver->output));
    if (is_path && access(needed, W_OK) < 0)
        return unwritable(conf, -errno, err);
    bool may_resume = conf_keeps_cursor(receiver) && conf_from(receiver).point == FROM_RESUME;
    if (!exists || !writer_keeps_data(status.st_mode) ||
        (S_ISREG(status.st_mode) && status.st_size == 0) || receiver->overwrite || may_resume)
        return 0;
    if (conf_is_member(receiver))
        error_format(err, -ERROR_CONFLICT,
                     "%s already holds data, and a member cannot go on in it; give it a new file",
                     receiver->output);
    else
        outfile_refuse_foreign(receiver->output, err);
    return conf_blame(conf, "receiver.output", err);
}

int output_open(struct output **out, struct core *core, const struct conf *conf, struct error *err)
{
    static const struct output_ops discard_ops = {
        .write = finish_at_once,
        .flush = finish_at_once,
        .cancel = discard_cancel,
        .destroy = discard_destroy,
    };
    if (conf->receiver.gpu[0] != '\0')
        return gpu_output_open(out, core, conf, err);
    if (is_named(conf, "discard")) {
        if ((*out = malloc(sizeof(**out))) == NULL)
            return error_no_memory(err);
        **out = (struct output){ .ops = &discard_ops,
                                 .name = "nothing (discard)",
                                 .takes_mapped = true };
        return 0;
    }
    if (unpacker_is_needed(&conf->receiver))
        return unpacker_open(out, core, conf, err);
    return writer_open(out, core, conf, err) == 0 ? 0 : conf_blame(conf, "receiver.output", err);
}
