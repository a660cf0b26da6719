#include "payload/threaded.h"

#include "reactor/workers.h"

int threaded_start(struct workers **worker, struct core *core, struct error *err)
{
    return workers_create(worker, core, 1, WORKERS_INTERRUPT, err);
}

static void cancel(struct workers **worker)
{
    if (*worker != NULL)
        workers_destroy(*worker);
    *worker = NULL;
}

static void fill(struct job *job)
{
    struct input_request *request = OWNER_OF(job, struct input_request, job);
    request->input->ops->fill(request->input, request);
    request->has_failed = request->input->error.code != 0;
}

static void on_filled(struct job *job)
{
    struct input_request *request = OWNER_OF(job, struct input_request, job);
    request->done(request);
}

void threaded_read(struct input *input, struct input_request *request)
{
    request->input = input;
    request->job = (struct job){ .work = fill, .done = on_filled };
    workers_submit(input->worker, &request->job);
}

void threaded_cancel_input(struct input *input)
{
    cancel(&input->worker);
}

bool threaded_output_is_ok(struct output *output)
{
    if (output->error.code == 0 && workers_interrupted())
        error_format(&output->error, -ECANCELED, "%s did not take its data", output->name);
    return output->error.code == 0;
}

/* Once a request has handed the error to the core, no later one may touch it. */
static void take(struct job *job)
{
    struct output_request *request = output_request_of(job);
    struct output *output = request->output;
    if (threaded_output_is_ok(output))
        output->ops->take(output, request);
    request->error = output->error.code != 0 ? &output->error : NULL;
}

void output_request_finish(struct job *job)
{
    struct output_request *request = output_request_of(job);
    request->done(request);
}

void threaded_write(struct output *output, struct output_request *request)
{
    request->output = output;
    request->job = (struct job){ .work = take, .done = output_request_finish };
    workers_submit(output->worker, &request->job);
}

void threaded_cancel_output(struct output *output)
{
    cancel(&output->worker);
}
