#include "payload/input.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/zeromq.h"
#include "payload/command.h"
#include "payload/dataset/packer.h"
#include "payload/generator.h"
#include "payload/gpu_input.h"
#include "payload/reader.h"

static bool is_standard_input(const struct conf *conf)
{
    return strcmp(conf->sender.input, "-") == 0;
}

const char *input_path(const struct conf *conf)
{
    const char *input = conf->sender.input;
    if (strcmp(input, "generate") == 0 || zeromq_is_named(input))
        return "";
    return is_standard_input(conf) ? "/dev/stdin" : input;
}

static int unreadable(const struct conf *conf, int code, struct error *err)
{
    error_format(err, code,
                 "cannot read %s: %s; give a file, a folder, a FIFO, \"-\" or \"generate\"",
                 conf->sender.input, strerror(-code));
    return conf_blame(conf, "sender.input", err);
}

static int check_generated(const struct conf *conf, struct error *err)
{
    enum framing framing = conf->sender.framing;
    if (framing_varies(framing))
        error_format(err, -EINVAL, "generated data has no %s framing; give a sender.input",
                     framing_names[framing]);
    else if (framing == FRAMING_FIXED &&
             conf->pipeline.total_data_bytes % conf->sender_to_broker.message_size != 0)
        error_format(err, -EINVAL,
                     "the last frame would be partial; make pipeline.total_data_bytes a multiple "
                     "of sender_to_broker.message_size");
    else
        return 0;
    return conf_blame(conf, "sender.framing", err);
}

static int check_zeromq(const struct conf *conf, struct error *err)
{
    const struct sender_conf *sender = &conf->sender;
    if (sender->manifest[0] != '\0' || sender->part[0] != '\0')
        error_format(err, -EINVAL, "ZeroMQ is no dataset; unset sender.manifest and sender.part");
    else if (zeromq_check_bind(sender->input, true, conf, err) == 0)
        return input_check_messages(conf, "ZeroMQ", err);
    return conf_blame(conf, "sender.input", err);
}

int input_check(const struct conf *conf, struct error *err)
{
    const char *path = conf->sender.input;
    struct stat status;
    if (conf->sender.gpu[0] != '\0' && gpu_input_check(conf, err) < 0)
        return error_code(err);
    if (conf->command != NULL && packer_is_needed(&conf->sender))
        return error_set(err, -EINVAL,
                         "a command's output is no dataset; unset sender.manifest and sender.part");
    if (conf->command != NULL)
        return command_check(conf->command, err);
    if (conf_generates(&conf->sender))
        return check_generated(conf, err);
    if (zeromq_is_named(path))
        return check_zeromq(conf, err);
    if (packer_is_needed(&conf->sender))
        return packer_check(conf, err);
    if (is_standard_input(conf) ? fstat(STDIN_FILENO, &status) < 0
                                : stat(path, &status) < 0 || access(path, R_OK) < 0)
        return unreadable(conf, -errno, err);
    return S_ISDIR(status.st_mode) ? unreadable(conf, -EISDIR, err) : 0;
}

int input_open(struct input **out, struct core *core, const struct conf *conf, struct error *err)
{
    if (conf->sender.gpu[0] != '\0')
        return gpu_input_open(out, core, conf, err);
    if (conf_generates(&conf->sender))
        return generator_open(out, core, conf, err);
    if (packer_is_needed(&conf->sender))
        return packer_open(out, core, conf, err);
    return reader_open(out, core, conf, err);
}
