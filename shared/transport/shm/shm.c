/*
 * The owner passes each region's memfd once, after a key table that lists what is exposed now.
 * Closing cannot stop a copy, so the owner clears a key table entry before it reuses the memory,
 * and the puller looks at the entry again after it has copied.
 *
 * A peer that maps a range locks it first, and then looks at the entry. So an owner that has
 * cleared the entry and finds no lock knows that nobody is looking, and that nobody will.
 *
 * A foreign region is passed on by the descriptor that holds our locks in it. If we die, and so
 * clear no entry, those locks last for as long as the peer could still read.
 */
#include "transport/shm/shm.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/batch.h"
#include "transport/shm/endpoint.h"
#include "transport/shm/peer_file.h"

struct key_table_entry {
    _Atomic uint64_t key;  /* 0 when nothing is exposed in this slot */
    _Atomic uint64_t file; /* its number; the key table is 0 */
    _Atomic uint64_t offset;
    _Atomic uint64_t bytes;
};

#define KEY_TABLE_BYTES (EXPOSURES_MAX * sizeof(struct key_table_entry))

struct passed_file {
    ino_t inode;
    bool is_used;
    bool is_foreign;
};

struct shm_domain {
    struct socket_domain domain;
    struct core *core;
    struct region key_table;
    struct passed_file passed[SOCKET_FILES_MAX];
    struct socket_channel *passer; /* that they went over, until it closes */
    const struct key_table_entry *peer_key_table;
    struct peer_file peer_files[SOCKET_FILES_MAX];
};

struct shm_channel {
    struct socket_channel socket;
    struct list pulls;
    struct task copy;
};

static struct shm_domain *domain_of(struct socket_domain *domain)
{
    return OWNER_OF(domain, struct shm_domain, domain);
}

static struct shm_channel *shm_of(struct socket_channel *socket)
{
    return OWNER_OF(socket, struct shm_channel, socket);
}

static struct key_table_entry *own_entry(struct shm_domain *domain, const struct exposure *exposure)
{
    return (struct key_table_entry *)(void *)domain->key_table.base +
           key_slot(exposure->descriptor.key);
}

/*
 * Returns the file's number, passing it to the peer the first time. Both ends give a new file the
 * lowest number that is free. A foreign region is exposed once, and always has a number of its own.
 */
static int share_file(struct socket_channel *socket, const struct region *region, struct error *err)
{
    struct shm_domain *domain = domain_of(socket->domain);
    struct stat status;
    int number = -1;
    if (fstat(region->fd, &status) < 0)
        return error_system(err, -errno, "cannot share a pool");
    for (int i = SOCKET_FILES_MAX; i-- > 0;) {
        const struct passed_file *file = &domain->passed[i];
        if (!file->is_used)
            number = i;
        else if (file->inode == status.st_ino && !file->is_foreign && !region->is_foreign)
            return i;
    }
    if (number < 0)
        return error_set(err, -EMFILE, "too many pools are shared over one link");
    socket_pass_file(socket, region->fd);
    socket_put(socket, PACKET_FILE, "", 0);
    domain->passed[number] = (struct passed_file){ status.st_ino, true, region->is_foreign };
    domain->passer = socket;
    return number;
}

/* Its descriptor is about to be closed, and so must not be waiting to go. */
static void forget_file(struct shm_domain *domain, uint32_t number)
{
    struct socket_channel *socket = domain->passer;
    domain->passed[number].is_used = false;
    if (socket == NULL)
        return;
    if (socket->files_out_count == 0) {
        socket_put(socket, PACKET_FORGET, &number, sizeof(number));
        return;
    }
    socket->files_out_count = 0;
    channel_fail_with(&socket->channel, -EACCES, "a pool was withdrawn before the peer had it");
}

static int publish(struct socket_channel *socket, const struct exposure_request *request,
                   const struct exposure *exposure, struct error *err)
{
    struct shm_domain *domain = domain_of(socket->domain);
    domain->core = socket->channel.core;
    if (domain->key_table.base == NULL &&
        (domain->core->ops->map(domain->core, &domain->key_table, KEY_TABLE_BYTES, SHARING_NEEDED,
                                err) < 0 ||
         share_file(socket, &domain->key_table, err) < 0))
        return error_code(err);
    int file = share_file(socket, request->region, err);
    if (file < 0)
        return file;
    struct key_table_entry *entry = own_entry(domain, exposure);
    atomic_store(&entry->file, (uint64_t)file);
    atomic_store(&entry->offset, request->offset);
    atomic_store(&entry->bytes, request->bytes);
    atomic_store(&entry->key, exposure->descriptor.key);
    return 0;
}

static struct exposure *shm_expose(struct channel *channel, const struct exposure_request *request)
{
    struct exposure *exposure = socket_domain_add(socket_of(channel)->domain, request);
    struct error err;
    if (exposure == NULL)
        return channel_fail_exposure(channel);
    if (request->use == EXPOSE_SOURCE && publish(socket_of(channel), request, exposure, &err) < 0) {
        exposure->ready = false;
        channel_fail(channel, &err);
    }
    return exposure;
}

static void shm_revoke(struct exposure *exposure)
{
    if (exposure == &exposure_unmade)
        return;
    struct shm_domain *domain = domain_of(socket_exposure_of(exposure)->domain);
    if (domain->key_table.base != NULL) {
        struct key_table_entry *entry = own_entry(domain, exposure);
        bool was_published = atomic_exchange(&entry->key, 0) != 0;
        uint32_t number = (uint32_t)atomic_load(&entry->file);
        atomic_thread_fence(memory_order_seq_cst); /* before any new byte in the buffer */
        if (was_published && domain->passed[number].is_foreign)
            forget_file(domain, number);
    }
    socket_domain_remove(exposure);
}

/* Only a memfd has seals. Without this one, a peer could shrink the key table under our mapping. */
static bool take_file(struct socket_channel *socket)
{
    struct shm_domain *domain = domain_of(socket->domain);
    uint32_t number = 0;
    while (number < SOCKET_FILES_MAX && domain->peer_files[number].is_open)
        number++;
    int fd = number < SOCKET_FILES_MAX ? socket_take_file(socket) : -1;
    if (fd < 0)
        return false;
    domain->peer_files[number] = (struct peer_file){ .is_open = true, .fd = fd };
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &status) < 0)
        return false;
    if (number > 0)
        return true;
    void *key_table = (uint64_t)status.st_size < KEY_TABLE_BYTES
                          ? MAP_FAILED
                          : mmap(NULL, KEY_TABLE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    domain->peer_key_table = key_table == MAP_FAILED ? NULL : key_table;
    return domain->peer_key_table != NULL;
}

static bool on_packet(struct socket_channel *socket, uint32_t type, const uint8_t *body,
                      size_t bytes)
{
    uint32_t number = 0;
    if (type == PACKET_FILE)
        return take_file(socket);
    if (type == PACKET_FORGET && bytes == sizeof(number))
        memcpy(&number, body, sizeof(number));
    if (number == 0 || number >= SOCKET_FILES_MAX)
        return false;
    peer_file_close(&domain_of(socket->domain)->peer_files[number]);
    return true;
}

static bool is_exposed(const struct shm_domain *domain, uint64_t key)
{
    return domain->peer_key_table != NULL && key != 0 &&
           atomic_load(&domain->peer_key_table[key_slot(key)].key) == key;
}

/* The file that holds a range of an exposure, or NULL. `offset` becomes the offset in that file. */
static struct peer_file *find_file(struct shm_domain *domain, uint64_t key, uint64_t *offset,
                                   uint64_t bytes)
{
    if (!is_exposed(domain, key))
        return NULL;
    const struct key_table_entry *entry = &domain->peer_key_table[key_slot(key)];
    uint64_t number = atomic_load(&entry->file);
    if (number >= SOCKET_FILES_MAX || !domain->peer_files[number].is_open ||
        !range_fits(*offset, bytes, atomic_load(&entry->bytes)))
        return NULL;
    *offset += atomic_load(&entry->offset);
    return &domain->peer_files[number];
}

static bool copy_one(struct shm_domain *domain, const struct pull *pull)
{
    uint64_t offset = pull->offset;
    const struct peer_file *file = find_file(domain, pull->source.key, &offset, pull->bytes);
    if (file == NULL ||
        pread(file->fd, pull->data, pull->bytes, (off_t)offset) != (ssize_t)pull->bytes)
        return false;
    atomic_thread_fence(memory_order_acquire);
    return is_exposed(domain, pull->source.key);
}

static struct mapped_range *shm_map(struct channel *channel, struct descriptor source,
                                    uint64_t offset, uint64_t bytes)
{
    struct shm_domain *domain = domain_of(socket_of(channel)->domain);
    struct peer_file *file = find_file(domain, source.key, &offset, bytes);
    struct mapped_range *range = file != NULL ? peer_file_map(file, offset, bytes) : NULL;
    atomic_thread_fence(memory_order_seq_cst);
    if (range == NULL || is_exposed(domain, source.key))
        return range;
    buffer_drop(&range->buffer);
    return NULL;
}

static void copy_slice(struct task *task)
{
    struct shm_channel *shm = OWNER_OF(task, struct shm_channel, copy);
    struct channel *channel = &shm->socket.channel;
    for (uint64_t copied = 0; channel_is_live(channel) && !list_is_empty(&shm->pulls);) {
        struct pull *pull = LIST_FIRST(&shm->pulls, struct pull, node);
        if (copied >= SLICE_BYTES) {
            task_yield(channel->core, task);
            return;
        }
        if (!copy_one(domain_of(shm->socket.domain), pull)) {
            socket_receive(&shm->socket); /* an owner that revoked may have said why */
            channel_fail_with(channel, -EACCES, "the memory being pulled is no longer exposed");
            return;
        }
        copied += pull->bytes;
        list_remove(&pull->node);
        channel->events->on_pulled(channel, pull);
    }
}

static void shm_pull(struct channel *channel, struct pull *pull)
{
    struct shm_channel *shm = shm_of(socket_of(channel));
    list_append(&shm->pulls, &pull->node);
    task_yield(channel->core, &shm->copy);
}

static void on_connected(struct socket_channel *socket)
{
    const struct sockaddr_in here = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    address_from_socket(&socket->channel.local, shm_transport.scheme,
                        (const struct sockaddr *)&here);
    if (socket->channel.peer.port == 0)
        socket->channel.peer = socket->channel.local;
}

static void on_closing(struct socket_channel *socket)
{
    struct shm_domain *domain = domain_of(socket->domain);
    task_cancel(&shm_of(socket)->copy);
    if (domain->passer == socket)
        domain->passer = NULL;
}

static void on_domain_freed(struct socket_domain *common)
{
    struct shm_domain *domain = domain_of(common);
    if (domain->key_table.base != NULL)
        domain->core->ops->unmap(domain->core, &domain->key_table);
    if (domain->peer_key_table != NULL)
        munmap((void *)domain->peer_key_table, KEY_TABLE_BYTES);
    for (uint32_t i = 0; i < SOCKET_FILES_MAX; i++)
        peer_file_close(&domain->peer_files[i]);
}

static const struct socket_kind shm_kind = {
    .transport = &shm_transport,
    .channel_bytes = sizeof(struct shm_channel),
    .domain_bytes = sizeof(struct shm_domain),
    .on_connected = on_connected,
    .on_packet = on_packet,
    .on_closing = on_closing,
    .on_domain_freed = on_domain_freed,
};

static struct channel *complete(struct socket_channel *socket)
{
    list_init(&shm_of(socket)->pulls);
    task_init(&shm_of(socket)->copy, copy_slice);
    return &socket->channel;
}

static struct channel *shm_connect(const struct address *address, const uint8_t *greeting,
                                   const struct channel_setup *setup)
{
    struct socket_channel *socket = socket_create(&shm_kind, setup);
    if (socket == NULL)
        return NULL;
    socket->channel.peer = *address;
    endpoint_connect(socket, address->port, greeting);
    return complete(socket);
}

static struct channel *shm_accept(struct arrival *arrival, const struct channel_setup *setup)
{
    struct channel *channel = socket_accept(&shm_kind, arrival, setup);
    return channel != NULL ? complete(socket_of(channel)) : NULL;
}

const struct transport shm_transport = {
    .scheme = "shm",
    .is_local = true,
    .shares_memory = true,
    .needs_shared = true,
    .exposes_foreign = true,
    .mapped_bytes_min = 128 * KIB,
    .listen = endpoint_listen,
    .unlisten = endpoint_unlisten,
    .connect = shm_connect,
    .identify = socket_identify,
    .accept = shm_accept,
    .reject = socket_reject,
    .close = socket_close,
    .claim = socket_claim,
    .send = socket_send,
    .expose = shm_expose,
    .revoke = shm_revoke,
    .pull = shm_pull,
    .map = shm_map,
    .is_mapped = peer_file_is_mapped,
};
