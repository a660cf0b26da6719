/* Streams and paths of their own for several senders and receivers, so that none collide. */
#include <string.h>

#include "conf/zeromq.h"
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

/* What holds for all streams. */
struct arrangement {
    enum kind input;
    bool is_tree;    /* a folder or a manifest */
    bool is_own;     /* each sender has an input of its own */
    bool is_divided; /* the senders have one input between them */
    enum kind output;
    bool is_packed;   /* the streams are archives */
    bool has_shares;  /* each of which holds a part of the divided input */
    bool is_one_file; /* the shares are unpacked into one file */
    bool is_joined;   /* the shares are unpacked into that, or into one folder */
};

static int look(struct run *run, size_t instance, const char *path, enum kind *kind)
{
    static const char *const names[] = { [KIND_MISSING] = "missing",
                                         [KIND_FILE] = "file",
                                         [KIND_FOLDER] = "folder",
                                         [KIND_DEVICE] = "device",
                                         [KIND_PIPE] = "pipe" };
    const struct layout *layout = &run->record.layout;
    struct host *host = &run->hosts->items[layout->instances[instance].host];
    char first[PATH_MAX];
    layout_put_id(first, sizeof(first), path, layout->names[0].id);
    host->request = json_pack("{ss ss}", "op", "look", "path", first);
    if (hosts_ask(run->hosts, &run->error) < 0)
        return error_code(&run->error);
    for (*kind = KIND_MISSING; *kind < KIND_PIPE; ++*kind)
        if (strcmp(names[*kind], json_find_text(host->reply, "kind")) == 0)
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
    if (sender->part[0] != '\0')
        return refuse(run, "sender.part", "a run gives each of its senders one; leave this out");
    return 0;
}

static int arrange_output(struct run *run, struct arrangement *all)
{
    const struct layout *layout = &run->record.layout;
    const char *output = run->conf->receiver.output;
    if ((strcmp(output, "-") == 0 || zeromq_is_named(output)) &&
        layout->streams * layout->copies > 1)
        return refuse(run, "receiver.output", "several receivers cannot share it; give a path");
    if (strcmp(output, "-") != 0 && output_path(run->conf)[0] != '\0' &&
        look(run, layout_receiver(layout, 0, 0), output, &all->output) < 0)
        return error_code(&run->error);
    if (all->output == KIND_MISSING &&
        (ends_with(output, "/") || (all->is_tree && !ends_with(output, ".tar"))))
        all->output = KIND_FOLDER;
    if (all->is_divided && !all->is_tree && layout->streams > 1 &&
        (strstr(output, ID_MARK) != NULL || all->output == KIND_PIPE))
        return refuse(run, "receiver.output",
                      "the ranges of one file go to one file; give a file without " ID_MARK ", or "
                      "set sender.distribution = shared");
    return 0;
}

static void arrange_packing(struct record *record, struct arrangement *all)
{
    bool to_folder = all->output == KIND_FOLDER;
    bool to_file = all->output == KIND_FILE || all->output == KIND_MISSING;
    bool has_ranges = all->is_divided && !all->is_tree && all->input != KIND_PIPE &&
                      (record->layout.streams > 1 || to_folder);
    all->is_packed = all->is_tree || has_ranges;
    all->has_shares = all->is_packed && all->is_divided;
    all->is_one_file = has_ranges && to_file;
    all->is_joined = all->is_one_file || (all->has_shares && to_folder);
    record->is_divided = all->is_divided;
    record->is_packed = all->is_packed;
    record->unpacks = all->is_one_file || (all->is_packed && to_folder);
}

static const struct sender_names *names_of(const struct run *run, size_t instance)
{
    return &run->record.layout.names[run->record.layout.instances[instance].stream];
}

static void assign_stream(struct run *run, size_t instance)
{
    const char *label = names_of(run, instance)->label;
    char name[2 * NAME_BYTES];
    if (label[0] == '\0')
        return;
    if (conf_is_set(run->conf, "pipeline.stream"))
        label = text_format(name, sizeof(name), "%s-%s", run->conf->pipeline.stream, label);
    run_choose_own(run, instance, "pipeline.stream", label);
}

static void assign_input(struct run *run, size_t instance, const struct arrangement *all)
{
    const struct layout *layout = &run->record.layout;
    const struct sender_conf *sender = &run->conf->sender;
    const struct sender_names *names = names_of(run, instance);
    char input[2 * PATH_MAX];
    char manifest[2 * PATH_MAX];
    char share[48];
    bool has_id = layout_put_id(input, sizeof(input), sender->input, names->id);
    has_id |= layout_put_id(manifest, sizeof(manifest), sender->manifest, names->id);
    bool needs_label = all->is_own && !has_id && names->label[0] != '\0' && !conf_generates(sender);
    if (needs_label && manifest[0] != '\0')
        text_append(manifest, sizeof(manifest), ".%s", names->label);
    else if (needs_label)
        text_append(input, sizeof(input), "%c%s", all->input == KIND_FOLDER ? '/' : '.',
                    names->label);
    if (strcmp(input, sender->input) != 0)
        run_choose_own(run, instance, "sender.input", input);
    if (strcmp(manifest, sender->manifest) != 0)
        run_choose_own(run, instance, "sender.manifest", manifest);
    if (all->has_shares)
        run_choose_own(run, instance, "sender.part",
                       text_format(share, sizeof(share), "%zu/%zu",
                                   layout->instances[instance].stream + 1, layout->streams));
}

struct tag {
    char text[4 * NAME_BYTES];
};

/* What tells a receiver's output from the others', as in "sender-2.receiver-0". It may be empty. */
static struct tag tag_of(const struct run *run, size_t instance, const struct arrangement *all)
{
    const struct instance *own = &run->record.layout.instances[instance];
    struct tag tag = { "" };
    if (!all->is_joined && strstr(run->conf->receiver.output, ID_MARK) == NULL)
        text_append(tag.text, sizeof(tag.text), "%s", names_of(run, instance)->label);
    if (run->record.layout.copies > 1)
        text_append(tag.text, sizeof(tag.text), "%sreceiver-%zu", tag.text[0] != '\0' ? "." : "",
                    own->copy);
    /* Plain bytes need a file's name in a folder. */
    if (tag.text[0] == '\0' && all->output == KIND_FOLDER && !all->is_packed)
        text_append(tag.text, sizeof(tag.text), "%s",
                    record_stream_name(&run->record, run->conf, own->stream));
    return tag;
}

/* Asks only once for each host and path. `made` is the set of those. */
static int make_folder(struct run *run, size_t host, const char *path, json_t *made)
{
    char key[2 * PATH_MAX + 24];
    if (json_object_get(made, text_format(key, sizeof(key), "%zu %s", host, path)) != NULL)
        return 0;
    json_object_set_new(made, key, json_true());
    run->hosts->items[host].request = json_pack("{ss ss}", "op", "make_folder", "path", path);
    return hosts_ask(run->hosts, &run->error) < 0
               ? conf_blame(run->conf, "receiver.output", &run->error)
               : 0;
}

/* The tag goes behind a file's name, or inside a folder. A "/" at the end has sinkd unpack. */
static int assign_output(struct run *run, size_t instance, const struct arrangement *all,
                         json_t *made)
{
    const struct tag tag = tag_of(run, instance, all);
    bool has_tag = tag.text[0] != '\0';
    char path[2 * PATH_MAX];
    if (all->output == KIND_NO_PATH || all->output == KIND_DEVICE)
        return 0;
    layout_put_id(path, sizeof(path), run->conf->receiver.output, names_of(run, instance)->id);
    if (all->output == KIND_FOLDER) {
        if (has_tag &&
            make_folder(run, run->record.layout.instances[instance].host, path, made) < 0)
            return error_code(&run->error);
        text_append(path, sizeof(path), "%s%s%s", ends_with(path, "/") ? "" : "/", tag.text,
                    has_tag && all->is_packed ? "/" : "");
    } else if (has_tag) {
        text_append(path, sizeof(path), ".%s", tag.text);
    }
    if (strcmp(path, run->conf->receiver.output) != 0)
        run_choose_own(run, instance, "receiver.output", path);
    if (all->is_one_file)
        run_choose_own(run, instance, "receiver.unpack", "true");
    return 0;
}

static void assign_receiver_name(struct run *run, size_t instance)
{
    char name[2 * NAME_BYTES];
    if (run->record.layout.copies > 1)
        run_choose_own(run, instance, "receiver.name",
                       text_format(name, sizeof(name), "%s-%zu", run->conf->receiver.name,
                                   run->record.layout.instances[instance].copy));
}

int run_assign_paths(struct run *run)
{
    const struct layout *layout = &run->record.layout;
    struct arrangement all = { 0 };
    if (arrange_input(run, &all) < 0 || arrange_output(run, &all) < 0)
        return error_code(&run->error);
    arrange_packing(&run->record, &all);
    for (size_t i = 0; i < layout->count; i++) {
        assign_stream(run, i);
        /* Brokers and receivers are told of the input too, to keep their files out of it. */
        assign_input(run, i, &all);
    }
    json_t *made = json_object();
    int status = 0;
    for (size_t i = layout_receiver(layout, 0, 0); status == 0 && i < layout_sender(layout, 0);
         i++) {
        assign_receiver_name(run, i);
        status = assign_output(run, i, &all, made);
    }
    json_decref(made);
    return status;
}
