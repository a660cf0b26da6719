/* Streams and paths of their own for several senders and receivers, so that none collide. */
#include <string.h>

#include "payload/output.h"
#include "weir/run/internal.h"

enum kind {
    KIND_NO_PATH,
    KIND_MISSING,
    KIND_FILE,
    KIND_FOLDER,
    KIND_DEVICE,
    KIND_PIPE,
};

struct arrangement {
    enum kind input;
    enum kind output;
    bool is_tree;    /* a folder or a manifest */
    bool is_divided; /* the senders have one input between them */
    bool is_own;     /* each sender has an input of its own */
    bool is_packed;  /* the streams are archives */
};

static int look(struct run *run, size_t part, const char *path, enum kind *kind)
{
    static const char *const names[] = { [KIND_MISSING] = "missing",
                                         [KIND_FILE] = "file",
                                         [KIND_FOLDER] = "folder",
                                         [KIND_DEVICE] = "device",
                                         [KIND_PIPE] = "pipe" };
    const struct layout *layout = &run->record.layout;
    struct member *member = &run->crew->members[layout->parts[part].host];
    char first[PATH_MAX];
    layout_put_id(first, sizeof(first), path, layout->names[0].id);
    member->request = json_pack("{ss ss}", "op", "look", "path", first);
    if (crew_ask(run->crew, &run->error) < 0)
        return error_code(&run->error);
    for (*kind = KIND_MISSING; *kind < KIND_PIPE; ++*kind)
        if (strcmp(names[*kind], json_find_text(member->reply, "kind")) == 0)
            break;
    return 0;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static int refuse(struct run *run, const char *key, const char *why)
{
    error_format(&run->error, -EINVAL, "%s", why);
    return conf_blame(run->conf, key, &run->error);
}

static int arrange_input(struct run *run, struct arrangement *all)
{
    const struct sender_conf *sender = &run->conf->sender;
    const struct layout *layout = &run->record.layout;
    bool has_id =
        strstr(sender->input, ID_MARK) != NULL || strstr(sender->manifest, ID_MARK) != NULL;
    all->input = strcmp(sender->input, "-") == 0 ? KIND_PIPE : KIND_NO_PATH;
    if (all->input != KIND_PIPE && strcmp(sender->input, "generate") != 0 &&
        look(run, layout_sender(layout, 0), sender->input, &all->input) < 0)
        return error_code(&run->error);
    all->is_tree = all->input == KIND_FOLDER || sender->manifest[0] != '\0';
    all->is_own = has_id || sender->distribution == DISTRIBUTION_PER_SENDER;
    all->is_divided =
        !all->is_own && !conf_generates(sender) && sender->distribution == DISTRIBUTION_PARTITIONED;
    if (has_id && conf_is_set(run->conf, "sender.distribution") &&
        sender->distribution != DISTRIBUTION_PER_SENDER)
        return refuse(run, "sender.distribution",
                      "with " ID_MARK
                      " in the path, each sender has its own input; use per_sender");
    if (layout->streams > 1 && all->input == KIND_PIPE && (!all->is_own || sender->input[0] == '-'))
        return refuse(run, "sender.input",
                      "several senders cannot read one pipe; put " ID_MARK
                      " in the path of a FIFO");
    if (sender->share[0] != '\0')
        return refuse(run, "sender.share", "a run gives each of its senders one; leave this out");
    return 0;
}

static int arrange_output(struct run *run, struct arrangement *all)
{
    const struct layout *layout = &run->record.layout;
    const char *output = run->conf->receiver.output;
    if (strcmp(output, "-") == 0 && layout->streams * layout->copies > 1)
        return refuse(run, "receiver.output", "several receivers cannot share it; give a path");
    if (strcmp(output, "-") != 0 && output_path(run->conf)[0] != '\0' &&
        look(run, layout_receiver(layout, 0, 0), output, &all->output) < 0)
        return error_code(&run->error);
    if (all->output == KIND_MISSING &&
        (ends_with(output, "/") || (all->is_tree && !ends_with(output, ".tar"))))
        all->output = KIND_FOLDER;
    all->is_packed = all->is_tree || (all->is_divided && all->input != KIND_PIPE &&
                                      (layout->streams > 1 || all->output == KIND_FOLDER));
    run->record.is_divided = all->is_divided;
    if (all->is_divided && !all->is_tree && layout->streams > 1 &&
        (strstr(output, ID_MARK) != NULL || all->output == KIND_PIPE))
        return refuse(run, "receiver.output",
                      "the ranges of one file go to one file; give a file without " ID_MARK ", or "
                      "set sender.distribution = shared");
    return 0;
}

static void assign_sender(struct run *run, size_t part, const struct arrangement *all)
{
    const struct layout *layout = &run->record.layout;
    const struct sender_conf *sender = &run->conf->sender;
    size_t stream = layout->parts[part].stream;
    const struct sender_names *names = &layout->names[stream];
    char input[2 * PATH_MAX];
    char manifest[2 * PATH_MAX];
    bool has_id = layout_put_id(input, sizeof(input), sender->input, names->id);
    has_id |= layout_put_id(manifest, sizeof(manifest), sender->manifest, names->id);
    if (all->is_own && !has_id && names->label[0] != '\0' && !conf_generates(sender))
        text_append(manifest[0] != '\0' ? manifest : input, sizeof(input), "%s%s",
                    manifest[0] == '\0' && all->input == KIND_FOLDER ? "/" : ".", names->label);
    if (strcmp(input, sender->input) != 0)
        run_choose_own(run, part, "sender.input", input);
    if (strcmp(manifest, sender->manifest) != 0)
        run_choose_own(run, part, "sender.manifest", manifest);
    if (all->is_divided && all->is_packed)
        run_choose_own(run, part, "sender.share",
                       text_format(input, sizeof(input), "%zu/%zu", stream + 1, layout->streams));
}

/* Returns whether its output lies in the folder that the user named, which must then be made. */
static bool assign_receiver(struct run *run, size_t part, const struct arrangement *all)
{
    const struct layout *layout = &run->record.layout;
    const struct part *own = &layout->parts[part];
    const struct sender_names *names = &layout->names[own->stream];
    bool is_folder = all->output == KIND_FOLDER;
    bool is_one_file = all->is_divided && all->is_packed && !all->is_tree &&
                       (all->output == KIND_FILE || all->output == KIND_MISSING);
    char path[2 * PATH_MAX];
    char suffix[4 * NAME_BYTES] = "";
    if (layout->copies > 1)
        run_choose_own(
            run, part, "receiver.name",
            text_format(path, sizeof(path), "%s-%zu", run->conf->receiver.name, own->copy));
    if (all->output == KIND_NO_PATH || all->output == KIND_DEVICE)
        return false;
    bool has_id = layout_put_id(path, sizeof(path), run->conf->receiver.output, names->id);
    bool is_shared = all->is_divided && all->is_packed && (is_folder || is_one_file);
    if (!has_id && !is_shared && names->label[0] != '\0')
        text_format(suffix, sizeof(suffix), ".%s", names->label);
    if (layout->copies > 1)
        text_append(suffix, sizeof(suffix), ".receiver-%zu", own->copy);
    if (is_folder && !all->is_packed && suffix[0] == '\0')
        text_format(suffix, sizeof(suffix), ".%s",
                    record_stream_name(&run->record, run->conf, own->stream));
    if (is_folder && !ends_with(path, "/"))
        text_append(path, sizeof(path), "/");
    if (suffix[0] != '\0')
        text_append(path, sizeof(path), "%s%s", suffix + is_folder,
                    is_folder && all->is_packed ? "/" : "");
    if (strcmp(path, run->conf->receiver.output) != 0)
        run_choose_own(run, part, "receiver.output", path);
    if (is_one_file)
        run_choose_own(run, part, "receiver.unpack", "true");
    run->record.unpacks = all->is_packed && (is_folder || is_one_file);
    return is_folder && suffix[0] != '\0';
}

static int make_folder(struct run *run, size_t part)
{
    const struct layout *layout = &run->record.layout;
    char path[PATH_MAX];
    layout_put_id(path, sizeof(path), run->conf->receiver.output,
                  layout->names[layout->parts[part].stream].id);
    run->crew->members[layout->parts[part].host].request =
        json_pack("{ss ss}", "op", "make_folder", "path", path);
    return crew_ask(run->crew, &run->error) < 0
               ? conf_blame(run->conf, "receiver.output", &run->error)
               : 0;
}

int run_assign_paths(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    struct arrangement all = { 0 };
    if (arrange_input(run, &all) < 0 || arrange_output(run, &all) < 0)
        return error_code(&run->error);
    for (size_t i = layout->count; i-- > 0;) {
        const char *label = layout->names[layout->parts[i].stream].label;
        char name[2 * NAME_BYTES] = "";
        if (conf_is_set(run->conf, "pipeline.stream"))
            text_format(name, sizeof(name), "%s-", run->conf->pipeline.stream);
        text_append(name, sizeof(name), "%s", label);
        if (label[0] != '\0')
            run_choose_own(run, i, "pipeline.stream", name);
        /* The others are told of the input too, to keep their files out of it. */
        assign_sender(run, i, &all);
        if (layout->parts[i].role == ROLE_RECEIVER && assign_receiver(run, i, &all) &&
            make_folder(run, i) < 0)
            return error_code(&run->error);
    }
    return 0;
}
