/*
 * libweir sends and receives streams of messages through a Weir broker.
 *
 *     struct weir_options options = { .size = sizeof(options), .role = WEIR_SENDER,
 *                                     .stream = "camera", .address = "127.0.0.1:7470" };
 *     struct weir_message message = { .data = frame, .bytes = sizeof(frame) };
 *     weir_handle *sender;
 *     if (weir_open(&sender, &options, WEIR_FOREVER) < 0 ||
 *         weir_send(sender, &message, 0, WEIR_FOREVER) < 0 ||
 *         weir_end(sender, WEIR_FOREVER) < 0)
 *         fprintf(stderr, "%s\n", weir_last_error()->text);
 *     weir_close(sender, 0);
 *
 * Each handle has a thread of its own, which keeps the connection alive, connects again after a
 * loss, and sends again what the broker lacks. The library never calls back, prints, exits or uses
 * a signal.
 *
 * Results. A call returns WEIR_OK or a negative weir_result, and weir_last_error() then says more.
 * A handle stays usable after any result but WEIR_AWAY, WEIR_REFUSED and WEIR_SETTINGS, which it
 * then gives for good, unless a receiver seeks. So it does a WEIR_NO_MEMORY or a WEIR_TOO_LARGE
 * that kept it from ever connecting.
 *
 * Waiting. A timeout is in milliseconds. 0 never waits, and WEIR_FOREVER waits until the call
 * succeeds or the handle fails. After WEIR_TIMEOUT, make the same call again.
 *
 * Threads. Any number of threads may use a handle at once, but for weir_close(), which must be its
 * last call. weir_stop() ends the other threads' waits. A struct weir_message, with any copies of
 * it, belongs to one thread at a time. Do not use pthread_cancel() on a thread that is in a call.
 *
 * Forking. A handle belongs to the process that opened it. In a child every call on it gives
 * WEIR_FORKED and does nothing, so the parent is not disturbed. A child may open its own, but on
 * verbs only if the parent had not used RDMA before the fork.
 *
 * Memory. A lack of it costs a connection, which is made again, or gives an error that says so:
 * WEIR_NO_MEMORY, or if it ends the handle, WEIR_REFUSED or WEIR_AWAY. The
 * libraries that libweir uses can still end a process that has none left; the guide says when.
 */
#ifndef WEIR_H
#define WEIR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_API __attribute__((visibility("default")))

/* ---- Limits and results ---- */

#define WEIR_FOREVER (-1)
#define WEIR_META_BYTES_MAX 65536
/* Of a message with its envelope, which holds all that it has beside its data. */
#define WEIR_MESSAGE_BYTES_MAX (1UL << 30)

typedef struct weir_handle weir_handle;

enum weir_result {
    WEIR_OK = 0,
    WEIR_END = -1,        /* the stream has ended, and the receiver has had all of it */
    WEIR_INCOMPLETE = -2, /* the same, but it has a gap, an abort or a parked message */
    WEIR_TIMEOUT = -3,
    WEIR_MISUSE = -4,    /* a wrong argument, or a call that the handle cannot take now */
    WEIR_NO_MEMORY = -5, /* or no thread or descriptor */
    WEIR_NO_BUFFER = -6, /* the program holds them all, so waiting could not help */
    WEIR_TOO_LARGE = -7, /* for the limit, the settings, this host or the broker */
    WEIR_SETTINGS = -8,  /* they are wrong, or do not fit the broker's or the stream */
    WEIR_AWAY = -9,      /* pipeline.reconnect_timeout has passed without a broker */
    WEIR_REFUSED = -10,  /* any other failure that trying again will not mend */
    WEIR_FORKED = -11
};

/* What has become of the messages that a failed call was about. */
enum weir_fate {
    WEIR_NOT_STORED,
    WEIR_MAYBE_STORED, /* a sender that resumes will learn which are */
    WEIR_STORED
};

struct weir_error {
    enum weir_result result;
    enum weir_fate fate; /* for a sender */
    const char *text;    /* names the cause and the remedy */
};

/* The calling thread's latest failure. It is valid until that thread's next call. */
WEIR_API const struct weir_error *weir_last_error(void);

/* The library's release, such as "0.1.0". */
WEIR_API const char *weir_version(void);

/* ---- Handles ---- */

enum weir_role {
    WEIR_SENDER = 1,
    WEIR_RECEIVER,
    /* Each of these asks the broker once. weir_receive() gives the answer, as JSON text. */
    WEIR_LIST,   /* an array of the streams' names */
    WEIR_STAT,   /* an object, as "weir stream stat --json" prints it */
    WEIR_DELETE, /* an empty object */
    /*
     * Watches for the streams that match `stream`, a pattern in which * stands for any characters
     * and ? for one. weir_receive() gives the name of each, as text with a NUL after it: those that
     * exist, and then each that is made or reopened. With a `name`, the broker keeps the pattern:
     * retention waits for that receiver on every such stream, and those that it has finished are
     * left out.
     */
    WEIR_WATCHER
};

/* For weir_options.flags. */
enum {
    /*
     * The sender continues the stream's last input exactly, from the position that weir_progress()
     * gives. That leaves no gap, and reopens a stream that a sender has aborted.
     */
    WEIR_RESUME = 1 << 0
};

/* Fields that are left zero take their defaults. Nothing in it is needed after weir_open(). */
struct weir_options {
    size_t size; /* sizeof(struct weir_options) */
    enum weir_role role;
    const char *stream;  /* sets pipeline.stream */
    const char *address; /* sets broker.address: [scheme://]host:port, or a list with commas */
    /*
     * Sets receiver.name. The broker keeps a cursor under it, and the next receiver of that name
     * goes on from there. A receiver that is given no name, here or in its settings, leaves no
     * cursor.
     */
    const char *name;
    const char *conf;            /* a configuration file of the daemons */
    const char *const *settings; /* "KEY=VALUE", up to a NULL; they win over the file */
    unsigned flags;
    /*
     * A receiver's own memory, which the NIC then writes every message into. It starts on a
     * multiple of 4096, holds at least one batch, and is the library's until weir_close().
     */
    void *memory;
    size_t memory_bytes;
};

/*
 * Makes a handle, and waits until the broker has accepted it. With a timeout of 0 it checks only
 * the settings' form, and connects in the background. After a failure, `*handle` is NULL.
 */
WEIR_API int weir_open(weir_handle **handle, const struct weir_options *options, int timeout);

/*
 * Leaves the broker, and ends the handle's thread. Loans and received messages stay valid.
 *
 * A sender first waits until all that it has sent is durable. It does not end the stream: unless
 * sender.on_eof is keep_open, only one with WEIR_RESUME can follow it. A receiver first tells the
 * broker what it has acknowledged, if it is connected. After WEIR_TIMEOUT the handle is still
 * stopping.
 */
WEIR_API int weir_stop(weir_handle *handle, int timeout);

/*
 * Stops the handle, cutting that short after the timeout, and frees it whatever the result. Its
 * loans and received messages go with it, and its registered memory is the program's again. NULL is
 * allowed.
 */
WEIR_API int weir_close(weir_handle *handle, int timeout);

/*
 * Returns a descriptor for poll() and the like. After a call has given WEIR_TIMEOUT, it becomes
 * readable once that call may succeed. So call with a timeout of 0 until WEIR_TIMEOUT, and then
 * poll. One thread may do so for several different calls, if it makes each until its first
 * WEIR_TIMEOUT between polls. Calls with other timeouts do not disturb it. Do not read or close it.
 */
WEIR_API int weir_fd(weir_handle *handle);

struct weir_progress {
    uint64_t next;     /* the position of the next message to be sent or received */
    uint64_t received; /* a sender's: the broker has all before it, and is done with their memory */
    uint64_t durable;  /* a sender's: all before it are durable, or without a log, delivered */
    uint64_t gpu_copies;      /* that it has queued on CUDA streams */
    uint64_t gpu_copies_over; /* the first so many of those are over */
    uint64_t reserved[3];
};

/* All are 0 until a sender is connected, or a receiver's stream has begun. */
WEIR_API int weir_progress(weir_handle *handle, struct weir_progress *progress);

enum weir_stage {
    WEIR_CONNECTED, /* the broker has accepted the handle; no position counts */
    WEIR_RECEIVED,
    WEIR_DURABLE,
    WEIR_COPIED /* its copy from or to a GPU is over, if it has one; a receiver takes this too */
};

/* As a position: the last message that has been sent. */
#define WEIR_ALL UINT64_MAX

/* Waits until the message at a position, and so every earlier one, has reached a stage. */
WEIR_API int weir_wait(weir_handle *handle, enum weir_stage stage, uint64_t position, int timeout);

/*
 * Lets a sender that is connected send from the program's own memory, which must be writable. It
 * takes up to 64 ranges, and the NIC reads data that lies in one without a copy. Leave those bytes
 * unchanged until weir_wait() has seen the message WEIR_RECEIVED or WEIR_DURABLE. The broker can
 * read all of a range. The transport shm can share only the library's memory, so there the data is
 * copied once.
 *
 * A sender or a receiver also takes up to 64 ranges of CUDA device memory: see weir_copy_to_gpu().
 */
WEIR_API int weir_register(weir_handle *handle, void *memory, size_t bytes);
/* Waits until the library is done with the range that starts there. */
WEIR_API int weir_unregister(weir_handle *handle, void *memory, int timeout);

/* ---- Messages ---- */

/* For weir_message.flags, of one that was received. */
enum {
    WEIR_AFTER_GAP = 1 << 0, /* a sender was lost before this message, with data that never came */
    /* The program holds most of the buffers. To keep this message, copy it and release it. */
    WEIR_BUFFERS_LOW = 1 << 1,
    WEIR_IS_BROADCAST = 1 << 2 /* only a member of a group is told so */
};

/* Start from one that is all zero. */
struct weir_message {
    void *data; /* a loan's, and an array's that was received, starts on a multiple of 64 */
    size_t bytes;

    /* The envelope, all of which may be left out. It is copied when the message is sent. */
    const void *meta; /* any bytes; Python and "weir stream read" expect a JSON object */
    size_t meta_bytes;
    const char *dtype; /* makes the data an array in C order, of NumPy's type such as "<u2" */
    const uint64_t *shape;
    size_t dimension_count;
    const uint32_t *part_bytes; /* makes the data several parts, back to back, as in ZeroMQ */
    size_t part_count;

    /* Set by the library. */
    uint64_t position;
    uint64_t time_ns; /* when the broker got it, since 1970; 0 if that is not known */
    uint64_t flags;

    void *cuda_stream; /* for sending from a GPU; NULL is CUDA's legacy default stream */

    uint64_t reserved[3];
    uint64_t internal[6];
};

/*
 * Resets the message, and points it at `bytes` of the library's memory, to be filled in place. That
 * is the memory which the NIC will read. Send it, with as many bytes or fewer, or release it.
 * Several may be out at once, and be sent in any order; sender.buffer adds room for more. While
 * loans hold all the buffers, messages that are copied go through one spare buffer.
 */
WEIR_API int weir_loan(weir_handle *sender, struct weir_message *message, size_t bytes,
                       int timeout);

/* For weir_send(). */
enum {
    WEIR_KEEP = 1 << 0, /* the program may go on reading the loan, until it releases it */
    /* Every member of a group gets it, ahead of any message that follows it in the stream. */
    WEIR_BROADCAST = 1 << 1,
    WEIR_ON_GPU = 1 << 2 /* the data is CUDA device memory, which need not be registered */
};

/*
 * Adds a message to the stream, and sets its position. It waits only for room: see weir_wait().
 * Data that is neither a loan nor registered is copied. Small messages are gathered into batches,
 * and none is held back while the link is idle.
 *
 * Unless sender_to_broker.message_size is set, a message may have any size up to the limit. The
 * first that needs larger buffers waits while the broker and the receivers get them. After any
 * failure the message is not stored, and a loan is still the program's.
 */
WEIR_API int weir_send(weir_handle *sender, struct weir_message *message, unsigned flags,
                       int timeout);

/*
 * Says that all has been sent, and waits until all of it is durable. That ends the stream, unless
 * sender.on_eof is keep_open.
 */
WEIR_API int weir_end(weir_handle *sender, int timeout);
/* The same, but it ends the stream as incomplete, and receivers are told the reason. */
WEIR_API int weir_abort(weir_handle *sender, const char *reason, int timeout);

/*
 * Gives the next message where it has landed, with no copy. It stays valid and unchanged until it
 * is released, which may be in any order. At the end it gives WEIR_END or WEIR_INCOMPLETE. In the
 * program's own memory, all must be released before larger buffers can be made; until then it gives
 * WEIR_NO_BUFFER.
 */
WEIR_API int weir_receive(weir_handle *receiver, struct weir_message *message, int timeout);

/*
 * Gives back a loan or a received message. It acknowledges nothing. Any copy of the struct will do,
 * and a second release gives WEIR_MISUSE.
 */
WEIR_API int weir_release(weir_handle *handle, struct weir_message *message);

/*
 * Says that the program is done with a message, released or not, and with all before it; with NULL,
 * with all that it has received. The cursor follows. After a crash, the next receiver of that name
 * gets every message that was not acknowledged, and may get the last second's again.
 */
WEIR_API int weir_acknowledge(weir_handle *receiver, const struct weir_message *message);

/*
 * Goes on from elsewhere. `from` is as in receiver.from: "start", "oldest", "end", a position such
 * as "42", an ISO 8601 time, or an age such as "-10min". If the stream lacks that place,
 * weir_receive() says so, and the receiver may seek again. A receiver's cursor moves there too. It
 * needs a broker with a log.
 */
WEIR_API int weir_seek(weir_handle *receiver, const char *from);

/* ---- GPU memory ---- */

/*
 * CUDA device memory goes through the library's buffers, which it pins. Each copy is queued on a
 * CUDA stream of the program's, as by cudaMemcpyAsync(), and no call waits for it. So it follows
 * the work that is queued there, and later work on that stream may use the memory at once. Any
 * other stream, and cudaFreeAsync() on one, must wait for WEIR_COPIED. weir_close() waits for all
 * copies, whatever its timeout. The settings sender.gpu and receiver.gpu put a handle on the rails
 * and cores that are nearest to one GPU.
 *
 * weir_send() takes device memory that is registered, or any with WEIR_ON_GPU, and uses the
 * message's cuda_stream. If a copy fails, the stream is aborted before that message, and the handle
 * gives WEIR_REFUSED.
 *
 * This call copies the data of a received message to device memory, registered or not, that has
 * room for `bytes`. The message may be released at once. If the program has moved it to memory of
 * its own, the call waits for the copy. After a queued copy has failed, the handle gives
 * WEIR_REFUSED, and acknowledges nothing more.
 */
WEIR_API int weir_copy_to_gpu(weir_handle *receiver, const struct weir_message *message,
                              void *memory, size_t bytes, void *cuda_stream);

/* ---- Groups ---- */

/*
 * A receiver with the setting receiver.group is a member of that group, and gets a share of the
 * messages. It finishes them with weir_acknowledge(), where "before" is the order in which it got
 * them. It gets WEIR_END once the group has finished the stream, and cannot seek.
 *
 * This call gives back a message that the member cannot finish, released or not. The group tries it
 * again, and parks it after receiver.max_attempts. A later acknowledgement passes over it.
 */
WEIR_API int weir_reject(weir_handle *member, const struct weir_message *message);

/*
 * Starts receiver.lease_timeout anew for all that a member holds, as receiving or acknowledging a
 * message does too. A member that lets that time pass loses those messages to the others.
 */
WEIR_API int weir_extend(weir_handle *member);

#ifdef __cplusplus
}
#endif

#endif
