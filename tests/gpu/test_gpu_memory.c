/* A program sends from, and receives into, the memory of the stand-in driver's GPUs. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "gpu/gpu.h"
#include "gpu/stand_in.h"
#include "library/program.h"
#include "support/topology.h"

#define FRAME (200 * KIB)
#define FEW_BUFFERS                                                               \
    "sender_to_broker.message_size=256KiB sender_to_broker.messages_per_batch=1 " \
    "sender_to_broker.max_concurrent_batches=2"
/* How long a test looks for what must not happen. */
#define GLANCE 50

static const struct stand_in *driver;

/* Some memory of a GPU, and a stream there. */
struct device {
    const struct gpu *gpu;
    struct cuda_stream *stream;
    uintptr_t address;
    uint8_t *memory;
    int gate[2];
};

static struct device open_device(int ordinal, size_t bytes)
{
    struct device device = { 0 };
    struct error err;
    check_ok(gpu_open(&device.gpu, ordinal, &err), &err);
    if ((driver = dlsym(dlopen(CUDA_LIBRARY_FILE, RTLD_NOW), "stand_in")) == NULL)
        fail_with("this is not the stand-in; set LD_LIBRARY_PATH to the build's tests/gpu");
    check_ok(gpu_enter(device.gpu, &err), &err);
    assert_int_equal(cuda.cuMemAlloc_v2(&device.address, bytes), 0);
    assert_int_equal(cuda.cuStreamCreate(&device.stream, CUDA_STREAM_NON_BLOCKING), 0);
    gpu_leave();
    memcpy((void *)&device.memory, &device.address, sizeof(device.memory));
    assert_int_equal(pipe2(device.gate, O_CLOEXEC), 0);
    return device;
}

/* Every handle has been closed, so nothing may be left pinned. */
static void close_device(struct device *device)
{
    struct error err;
    assert_null(driver->current_context());
    assert_int_equal(driver->count_held(), 0);
    check_ok(gpu_enter(device->gpu, &err), &err);
    cuda.cuStreamDestroy_v2(device->stream);
    assert_int_equal(cuda.cuMemFree_v2(device->address), 0);
    gpu_leave();
    close(device->gate[0]);
    close(device->gate[1]);
}

static void hold(const struct device *device)
{
    driver->hold(device->stream, device->gate[0]);
}

static void let_go(const struct device *device)
{
    assert_int_equal(write(device->gate[1], "", 1), 1);
}

/* Queues the work that makes a message, over the last one, and sends it. */
static int send_from(weir_handle *sender, const struct device *device, uint64_t number,
                     size_t bytes, unsigned flags, int timeout)
{
    uint8_t *data = malloc(bytes);
    fill_numbered(data, bytes, number);
    driver->write(device->stream, device->address, data, bytes);
    free(data);
    struct weir_message message = { .data = device->memory, bytes, .cuda_stream = device->stream };
    return weir_send(sender, &message, flags, timeout);
}

static void assert_holds(const struct device *device, size_t offset, size_t bytes, uint64_t number)
{
    struct weir_message copy = { .data = malloc(bytes), bytes, .position = number };
    driver->read(device->stream, copy.data, device->address + offset, bytes);
    assert_numbered(&copy, bytes, number);
    free(copy.data);
}

static int receive_into(weir_handle *receiver, const struct device *device, size_t offset,
                        int timeout)
{
    struct weir_message message;
    int result = weir_receive(receiver, &message, timeout);
    if (result != WEIR_OK)
        return result;
    check_call(weir_copy_to_gpu(receiver, &message, device->memory + offset, message.bytes,
                                device->stream));
    return weir_release(receiver, &message);
}

/* It must come first. */
static void a_program_without_a_gpu_never_loads_the_driver(void **state)
{
    static uint8_t memory[BLOCK_BYTES];
    struct weir_message message = { .data = memory, .bytes = sizeof(memory) };
    serve("");
    weir_handle *sender = open_sender("", 0);
    check_call(weir_register(sender, memory, sizeof(memory)));
    check_call(weir_send(sender, &message, 0, PATIENCE));
    check_result(weir_send(sender, &message, WEIR_ON_GPU, PATIENCE), WEIR_MISUSE);
    check_call(weir_wait(sender, WEIR_COPIED, WEIR_ALL, 0));
    finish_sender(sender);
    assert_null(dlopen(CUDA_LIBRARY_FILE, RTLD_NOW | RTLD_NOLOAD));
}

static void the_cpu_cannot_read_the_stand_ins_memory(void **state)
{
    struct device device = open_device(0, FRAME);
    assert_int_equal(write(device.gate[1], device.memory, 1), -1);
    assert_int_equal(errno, EFAULT);
    close_device(&device);
}

/* The large one makes both sides' pools anew. */
static void messages_go_from_one_gpu_to_another(void **state)
{
    static const size_t sizes[] = { 1, FRAME, 77, MIB, 5 * MIB + 3, 4096, FRAME, MIB };
    const size_t slot = 6 * MIB;
    struct device from = open_device(0, slot);
    struct device to = open_device(1, COUNT_OF(sizes) * slot);
    unsigned unpinned_copies = driver->count_unpinned_copies();
    serve("");
    weir_handle *receiver = open_receiver(NULL, "receiver.gpu=1");
    weir_handle *sender = open_sender("sender.gpu=0", 0);
    check_call(weir_register(sender, from.memory, slot));
    check_call(weir_register(receiver, to.memory, COUNT_OF(sizes) * slot));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_call(send_from(sender, &from, i, sizes[i], 0, PATIENCE));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_call(receive_into(receiver, &to, i * slot, PATIENCE));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_holds(&to, i * slot, sizes[i], i);
    assert_int_equal(driver->count_unpinned_copies(), unpinned_copies);
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
    close_device(&from);
    close_device(&to);
}

static void registered_memory_needs_no_flag_and_takes_the_default_stream(void **state)
{
    static const uint64_t shape[] = { 2, 4 };
    struct device device = open_device(1, FRAME);
    struct weir_message message = { device.memory + 8,   8, "{}", 2, "|u1", shape,
                                    .dimension_count = 2 };
    struct error err;
    serve("");
    weir_handle *sender = open_sender("", 0);
    weir_handle *receiver = open_receiver(NULL, "");
    check_call(weir_register(sender, device.memory, FRAME));
    check_ok(gpu_enter(device.gpu, &err), &err);
    driver->hold(NULL, device.gate[0]);
    driver->write(NULL, device.address, "skip it.and this", 16);
    gpu_leave();
    check_call(weir_send(sender, &message, 0, PATIENCE));
    check_result(weir_unregister(sender, device.memory, 0), WEIR_TIMEOUT);
    let_go(&device);
    check_call(weir_unregister(sender, device.memory, PATIENCE));
    check_call(weir_receive(receiver, &message, PATIENCE));
    assert_memory_equal(message.data, "and this", 8);
    assert_memory_equal(message.meta, "{}", 2);
    assert_int_equal(message.shape[1], 4);
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
    close_device(&device);
}

static void earlier_messages_leave_while_a_copy_waits_and_later_ones_keep_their_place(void **state)
{
    struct device device = open_device(0, FRAME);
    struct device other = open_device(1, FRAME);
    struct weir_message message;
    struct weir_progress progress;
    serve("");
    weir_handle *sender = open_sender("", 0);
    weir_handle *receiver = open_receiver(NULL, "");
    check_call(send_from(sender, &device, 0, FRAME, WEIR_ON_GPU, 0));
    hold(&device);
    check_call(send_from(sender, &device, 1, FRAME, WEIR_ON_GPU, 0));
    send_numbered(sender, 2, 3, FRAME);
    check_call(send_from(sender, &other, 3, FRAME, WEIR_ON_GPU, 0));
    receive_numbered(receiver, 0, 1, FRAME);
    check_call(weir_wait(sender, WEIR_COPIED, 0, 0));
    check_call(weir_progress(sender, &progress));
    assert_true(progress.gpu_copies == 3 && progress.gpu_copies_over == 1);
    check_result(weir_end(sender, GLANCE), WEIR_TIMEOUT);
    check_result(weir_receive(receiver, &message, GLANCE), WEIR_TIMEOUT);
    check_result(weir_wait(sender, WEIR_COPIED, 1, 0), WEIR_TIMEOUT);
    let_go(&device);
    assert_true(is_readable(sender, PATIENCE));
    receive_numbered(receiver, 1, 4, FRAME);
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
    close_device(&device);
    close_device(&other);
}

static void buffers_are_not_reused_under_a_copy_and_a_lack_of_them_is_waited_out(void **state)
{
    const uint64_t count = 12;
    struct device device = open_device(0, count * FRAME);
    uint64_t number = 0;
    int result = 0;
    serve("");
    weir_handle *sender = open_sender(FEW_BUFFERS, 0);
    hold(&device);
    while ((result = send_from(sender, &device, number, FRAME, WEIR_ON_GPU, GLANCE)) == WEIR_OK)
        assert_true(++number < count);
    assert_int_equal(result, WEIR_TIMEOUT);
    let_go(&device);
    for (; number < count; number++)
        check_call(send_from(sender, &device, number, FRAME, WEIR_ON_GPU, PATIENCE));
    finish_sender(sender);

    weir_handle *receiver = open_receiver(NULL, FEW_BUFFERS);
    hold(&device);
    check_call(receive_into(receiver, &device, 0, PATIENCE));
    for (number = 1; (result = receive_into(receiver, &device, number * FRAME, GLANCE)) == WEIR_OK;)
        assert_true(++number < count);
    assert_int_equal(result, WEIR_TIMEOUT);
    check_result(weir_wait(receiver, WEIR_COPIED, WEIR_ALL, 0), WEIR_TIMEOUT);
    let_go(&device);
    for (; number < count; number++)
        check_call(receive_into(receiver, &device, number * FRAME, PATIENCE));
    finish_receiver(receiver, WEIR_END);
    for (number = 0; number < count; number++)
        assert_holds(&device, number * FRAME, FRAME, number);
    close_device(&device);
}

static void *let_go_soon(void *device)
{
    usleep(GLANCE * 1000);
    let_go(device);
    return NULL;
}

/* The stand-in aborts if the pool goes first. */
static void a_close_waits_for_the_copies_into_its_buffers(void **state)
{
    struct device device = open_device(0, FRAME);
    pthread_t thread;
    serve("");
    weir_handle *sender = open_sender("", 0);
    hold(&device);
    check_call(send_from(sender, &device, 0, FRAME, WEIR_ON_GPU, PATIENCE));
    assert_int_equal(pthread_create(&thread, NULL, let_go_soon, &device), 0);
    weir_close(sender, 0);
    pthread_join(thread, NULL);
    close_device(&device);
}

static void a_copy_that_fails_aborts_the_stream_before_its_message(void **state)
{
    struct device device = open_device(0, FRAME);
    struct weir_message message;
    serve("");
    weir_handle *sender = open_sender("", 0);
    hold(&device);
    check_call(send_from(sender, &device, 0, FRAME, WEIR_ON_GPU, PATIENCE));
    driver->fault(device.stream);
    check_call(send_from(sender, &device, 1, FRAME, WEIR_ON_GPU, PATIENCE));
    send_numbered(sender, 2, 3, FRAME);
    check_result(weir_end(sender, 0), WEIR_TIMEOUT);
    let_go(&device);
    check_result(weir_end(sender, PATIENCE), WEIR_REFUSED);
    check_contains(weir_last_error()->text,
                   "position 1: GPU 0: cannot finish a copy: CUDA_ERROR_ILLEGAL_ADDRESS");
    check_result(weir_wait(sender, WEIR_DURABLE, 2, PATIENCE), WEIR_REFUSED);
    check_result(weir_close(sender, PATIENCE), WEIR_REFUSED);
    driver->mend();

    weir_handle *receiver = open_receiver(NULL, "");
    receive_numbered(receiver, 0, 1, FRAME);
    check_result(weir_receive(receiver, &message, PATIENCE), WEIR_INCOMPLETE);
    check_contains(weir_last_error()->text, "CUDA_ERROR_ILLEGAL_ADDRESS");
    check_call(weir_close(receiver, PATIENCE));

    receiver = open_receiver("archive", "");
    hold(&device);
    driver->fault(device.stream);
    check_call(receive_into(receiver, &device, 0, PATIENCE));
    let_go(&device);
    check_result(weir_wait(receiver, WEIR_COPIED, 0, PATIENCE), WEIR_REFUSED);
    check_result(weir_acknowledge(receiver, NULL), WEIR_REFUSED);
    check_result(weir_receive(receiver, &message, 0), WEIR_REFUSED);
    check_result(weir_close(receiver, PATIENCE), WEIR_REFUSED);
    driver->mend();
    close_device(&device);
}

static void expect_misuse(int result, const char *text)
{
    check_result(result, WEIR_MISUSE);
    check_contains(weir_last_error()->text, text);
}

static void wrong_memory_and_wrong_streams_are_refused_and_nothing_is_sent(void **state)
{
    struct device device = open_device(0, FRAME);
    struct device other = open_device(1, FRAME);
    struct weir_message message = { .data = device.memory + 1, .bytes = FRAME };
    weir_handle *sender = NULL;
    uint8_t host[100];
    serve("");
    check_result(
        try_open(&sender, (struct weir_options){ .role = WEIR_SENDER }, "sender.gpu=2", PATIENCE),
        WEIR_SETTINGS);
    check_contains(weir_last_error()->text, "there is no GPU 2; this process sees 2");
    sender = open_sender("", 0);
    expect_misuse(weir_send(sender, &message, WEIR_ON_GPU, 0), "past the end of that allocation");
    expect_misuse(weir_register(sender, message.data, FRAME), "past the end of that allocation");
    check_call(weir_register(sender, device.memory, 100));
    expect_misuse(weir_register(sender, device.memory + 99, 2), "registered already");
    message.bytes = 100;
    expect_misuse(weir_send(sender, &message, 0, 0), "past the end of that registered range");
    message = (struct weir_message){ .data = device.memory, 100, .cuda_stream = other.stream };
    expect_misuse(weir_send(sender, &message, 0, 0), "not of this GPU");
    message.cuda_stream = device.stream;
    driver->capture(device.stream, true);
    expect_misuse(weir_send(sender, &message, 0, 0), "being captured");
    driver->capture(device.stream, false);
    check_call(send_from(sender, &device, 0, 100, 0, PATIENCE));
    finish_sender(sender);

    weir_handle *receiver = open_receiver(NULL, "");
    check_call(weir_receive(receiver, &message, PATIENCE));
    assert_numbered(&message, 100, 0);
    expect_misuse(weir_register(receiver, host, sizeof(host)), "the memory of a GPU");
    expect_misuse(weir_copy_to_gpu(receiver, &message, host, 100, NULL),
                  "not in the memory of a GPU");
    check_result(weir_copy_to_gpu(receiver, &message, other.memory, 99, NULL), WEIR_TOO_LARGE);
    check_call(weir_release(receiver, &message));
    expect_misuse(weir_copy_to_gpu(receiver, &message, other.memory, 100, NULL), "released");
    finish_receiver(receiver, WEIR_END);
    close_device(&device);
    close_device(&other);
}

static unsigned count_handles_on(size_t cpu)
{
    DIR *threads = opendir("/proc/self/task");
    unsigned count = 0;
    assert_non_null(threads);
    for (struct dirent *thread = NULL; (thread = readdir(threads)) != NULL;) {
        cpu_set_t cpus;
        char path[300];
        char name[16] = "";
        int fd = open(text_format(path, sizeof(path), "/proc/self/task/%s/comm", thread->d_name),
                      O_RDONLY | O_CLOEXEC);
        count +=
            fd >= 0 && read(fd, name, sizeof(name) - 1) > 0 && strcmp(name, "weir\n") == 0 &&
            sched_getaffinity((pid_t)strtol(thread->d_name, NULL, 10), sizeof(cpus), &cpus) == 0 &&
            CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus);
        if (fd >= 0)
            close(fd);
    }
    closedir(threads);
    return count;
}

static void each_handle_of_a_process_runs_beside_its_gpu(void **state)
{
    size_t cpus[2];
    serve("");
    pretend_sockets((const char *[]){ "gpu1 lo", "gpu0" }, cpus);
    weir_handle *sender = open_sender("sender.gpu=0", 0);
    assert_int_equal(count_handles_on(cpus[0]), 0);
    assert_int_not_equal(count_handles_on(cpus[1]), 0);
    weir_handle *receiver = open_receiver(NULL, "receiver.gpu=1");
    assert_int_not_equal(count_handles_on(cpus[0]), 0);
    stop_pretending();
    finish_sender(sender);
    finish_receiver(receiver, WEIR_END);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        process_test(a_program_without_a_gpu_never_loads_the_driver),
        process_test(the_cpu_cannot_read_the_stand_ins_memory),
        process_test(messages_go_from_one_gpu_to_another),
        process_test(registered_memory_needs_no_flag_and_takes_the_default_stream),
        process_test(earlier_messages_leave_while_a_copy_waits_and_later_ones_keep_their_place),
        process_test(buffers_are_not_reused_under_a_copy_and_a_lack_of_them_is_waited_out),
        process_test(a_close_waits_for_the_copies_into_its_buffers),
        process_test(a_copy_that_fails_aborts_the_stream_before_its_message),
        process_test(wrong_memory_and_wrong_streams_are_refused_and_nothing_is_sent),
        process_test(each_handle_of_a_process_runs_beside_its_gpu),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
