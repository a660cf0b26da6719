/*
 * The owner passes each region's memfd once, after a key table that lists what is exposed now.
 * Closing cannot stop a copy, so the owner clears a key table entry before it reuses the memory,
 * and the puller looks at the entry again after it has copied.
 *
 * The puller reads the memfd instead of mapping it: the owner's pages then never count as its own
 * resident memory.
 */
#include "transport/shm/shm.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/batch.h"
#include "transport/shm/endpoint.h"

struct key_table_entry {
    _Atomic uint64_t key;  /* 0 when nothing is exposed in this slot */
    _Atomic uint64_t file; /* counted in the order that they were passed; the key table is 0 */
    _Atomic uint64_t offset;
    _Atomic uint64_t bytes;
};

#define KEY_TABLE_BYTES (EXPOSURES_MAX * sizeof(struct key_table_entry))

struct shm_domain {
    struct socket_domain domain;
    struct core *core;
    struct region key_table;
    ino_t passed[SOCKET_FILES_MAX];
    uint32_t passed_count;
    const struct key_table_entry *peer_key_table;
    int peer_files[SOCKET_FILES_MAX];
    uint32_t peer_file_count;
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

/* Returns the file's number, passing it to the peer the first time. */
static int share_file(struct socket_channel *socket, int fd, struct error *err)
{
    struct shm_domain *domain = domain_of(socket->domain);
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_system(err, -errno, "cannot share a pool");
    for (uint32_t i = 0; i < domain->passed_count; i++)
        if (domain->passed[i] == status.st_ino)
            return (int)i;
    if (domain->passed_count == SOCKET_FILES_MAX)
        return error_set(err, -EMFILE, "too many pools are shared over one link");
    socket_pass_file(socket, fd);
    socket_put(socket, PACKET_FILE, "", 0);
    domain->passed[domain->passed_count] = status.st_ino;
    return (int)domain->passed_count++;
}

static int publish(struct socket_channel *socket, const struct exposure_request *request,
                   const struct exposure *exposure, struct error *err)
{
    struct shm_domain *domain = domain_of(socket->domain);
    domain->core = socket->channel.core;
    if (domain->key_table.base == NULL &&
        (domain->core->ops->map(domain->core, &domain->key_table, KEY_TABLE_BYTES, true, err) < 0 ||
         share_file(socket, domain->key_table.fd, err) < 0))
        return error_code(err);
    int file = share_file(socket, request->region->fd, err);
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
        atomic_store(&own_entry(domain, exposure)->key, 0);
        atomic_thread_fence(memory_order_seq_cst); /* before any new byte in the buffer */
    }
    socket_domain_remove(exposure);
}

/* Only a memfd has seals. Without this one, a peer could shrink the key table under our mapping. */
static bool on_packet(struct socket_channel *socket, uint32_t type, const uint8_t *body,
                      size_t bytes)
{
    struct shm_domain *domain = domain_of(socket->domain);
    int fd = type == PACKET_FILE && domain->peer_file_count < SOCKET_FILES_MAX
                 ? socket_take_file(socket)
                 : -1;
    if (fd < 0)
        return false;
    domain->peer_files[domain->peer_file_count++] = fd;
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &status) < 0)
        return false;
    if (domain->peer_file_count > 1)
        return true;
    void *key_table = (uint64_t)status.st_size < KEY_TABLE_BYTES
                          ? MAP_FAILED
                          : mmap(NULL, KEY_TABLE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    domain->peer_key_table = key_table == MAP_FAILED ? NULL : key_table;
    return domain->peer_key_table != NULL;
}

static bool copy_one(const struct shm_domain *domain, const struct pull *pull)
{
    uint64_t key = pull->source.key;
    if (domain->peer_key_table == NULL || key == 0)
        return false;
    const struct key_table_entry *entry = &domain->peer_key_table[key_slot(key)];
    if (atomic_load(&entry->key) != key)
        return false;
    uint64_t file = atomic_load(&entry->file);
    off_t offset = (off_t)(atomic_load(&entry->offset) + pull->offset);
    if (file >= domain->peer_file_count ||
        !range_fits(pull->offset, pull->bytes, atomic_load(&entry->bytes)) ||
        pread(domain->peer_files[file], pull->data, pull->bytes, offset) != (ssize_t)pull->bytes)
        return false;
    atomic_thread_fence(memory_order_acquire);
    return atomic_load(&entry->key) == key;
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
    task_cancel(&shm_of(socket)->copy);
}

static void on_domain_freed(struct socket_domain *common)
{
    struct shm_domain *domain = domain_of(common);
    if (domain->key_table.base != NULL)
        domain->core->ops->unmap(domain->core, &domain->key_table);
    if (domain->peer_key_table != NULL)
        munmap((void *)domain->peer_key_table, KEY_TABLE_BYTES);
    for (uint32_t i = 0; i < domain->peer_file_count; i++)
        close(domain->peer_files[i]);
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
};
