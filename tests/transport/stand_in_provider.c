/*
 * A libfabric provider that is called NAME, and carries its traffic on the tcp provider. It has the
 * habits of the real one of that name, as that one's source shows them:
 *
 * - psm2 and psm3 give a wait descriptor that traffic never wakes. So does "novel", which stands
 *   for a provider that Weir has not heard of.
 * - opx takes a hint of the largest message for its limit.
 * - psm2, psm3, opx and cxi derive a key from the job, and reach no peer that has another.
 * - shm is only of a later libfabric than 2.0, as all of them are.
 * - "faulty" is no real one. By STAND_IN_FAULT, its allreduce gives a "wrong" result on this host,
 *   or seems to "hang" here while the others finish.
 */
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define IS(name) (strcmp(NAME, name) == 0)
#define KEY_AT 128 /* in an endpoint's name, behind tcp's own */
#define KEY_BYTES 64
#define CXI_SERVICE 5

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char carrier[64]; /* what libfabric calls tcp */
static char own_key[KEY_BYTES];
static int silent_fd;

static struct fi_ops_fabric real_fabric, own_fabric;
static struct fi_ops_domain real_domain, own_domain;
static struct fi_ops real_queue, own_queue;
static struct fi_ops_av real_peers, own_peers;
static struct fi_ops_cm real_names, own_names;
static struct fi_ops_collective real_collectives, own_collectives;
static struct fi_ops_cq real_reads, own_reads;
static void *allreduce_context;
static uint8_t *allreduce_result;

/* Points an object at a copy of its table of operations, with some changes. */
#define OVERRIDE(table, kind, changes)           \
    do {                                         \
        pthread_mutex_lock(&lock);               \
        if (own_##kind.size == 0) {              \
            own_##kind = real_##kind = *(table); \
            changes;                             \
        }                                        \
        (table) = &own_##kind;                   \
        pthread_mutex_unlock(&lock);             \
    } while (0)

static unsigned first_vni(void)
{
    const char *list = getenv("SLINGSHOT_VNIS");
    return list != NULL ? (unsigned)strtoul(list, NULL, 10) : 0;
}

static void write_uuid(char *key, const uint8_t *bytes)
{
    for (size_t i = 0; i < 16; i++)
        key += snprintf(key, 4, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", bytes[i]);
}

static void derive_psm_key(char *key, const struct fi_ep_attr *endpoint)
{
    const char *chosen = getenv(IS("psm2") ? "FI_PSM2_UUID" : "FI_PSM3_UUID");
    const char *job = getenv("OMPI_MCA_orte_precondition_transports");
    if (endpoint->auth_key_size == 16 && (IS("psm2") || chosen == NULL))
        write_uuid(key, endpoint->auth_key);
    else if (chosen != NULL || job != NULL)
        snprintf(key, KEY_BYTES, "%s", chosen != NULL ? chosen : job);
    else
        snprintf(key, KEY_BYTES, "user %u", IS("psm3") ? getuid() : 0);
}

static void derive_opx_key(char *key)
{
    const char *uuid = getenv(getenv("FI_OPX_UUID") != NULL ? "FI_OPX_UUID" : "SLURM_JOB_ID");
    snprintf(key, KEY_BYTES, "%s", uuid != NULL ? uuid : "");
}

static int derive_key(char *key, const struct fi_info *info)
{
    struct {
        uint32_t service;
        uint16_t vni;
    } cxi = { CXI_SERVICE, (uint16_t)first_vni() };
    if (IS("psm2") || IS("psm3"))
        derive_psm_key(key, info->ep_attr);
    if (IS("opx"))
        derive_opx_key(key);
    if (IS("cxi") && info->ep_attr->auth_key_size == sizeof(cxi))
        memcpy(&cxi, info->ep_attr->auth_key, sizeof(cxi));
    if (IS("cxi"))
        snprintf(key, KEY_BYTES, "%u", cxi.vni);
    return cxi.service == CXI_SERVICE ? 0 : -FI_EINVAL;
}

static int get_name(fid_t endpoint, void *name, size_t *bytes)
{
    int status = real_names.getname(endpoint, name, bytes);
    pthread_mutex_lock(&lock);
    memcpy((char *)name + KEY_AT, own_key, KEY_BYTES);
    pthread_mutex_unlock(&lock);
    *bytes = KEY_AT + KEY_BYTES;
    return status;
}

static int add_peer(struct fid_av *peers, const void *name, size_t count, fi_addr_t *peer,
                    uint64_t flags, void *context)
{
    pthread_mutex_lock(&lock);
    bool shares_key = strncasecmp((const char *)name + KEY_AT, own_key, KEY_BYTES) == 0;
    pthread_mutex_unlock(&lock);
    return shares_key ? real_peers.insert(peers, name, count, peer, flags, context)
                      : -FI_EHOSTUNREACH;
}

static ssize_t allreduce(struct fid_ep *endpoint, const void *in, size_t count, void *in_descriptor,
                         void *out, void *out_descriptor, fi_addr_t group, enum fi_datatype type,
                         enum fi_op operation, uint64_t flags, void *context)
{
    allreduce_context = context;
    allreduce_result = out;
    return real_collectives.allreduce(endpoint, in, count, in_descriptor, out, out_descriptor,
                                      group, type, operation, flags, context);
}

static bool has_fault(const char *name)
{
    const char *fault = getenv("STAND_IN_FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t count)
{
    ssize_t found = real_reads.read(queue, entries, count);
    if (found < 1 || ((struct fi_cq_entry *)entries)->op_context != allreduce_context)
        return found;
    allreduce_context = NULL;
    *allreduce_result ^= has_fault("wrong");
    return has_fault("hang") ? -FI_EAGAIN : found;
}

static struct fi_info *for_carrier(const struct fi_info *info)
{
    struct fi_info *copy = fi_dupinfo(info);
    free(copy->fabric_attr->prov_name);
    copy->fabric_attr->prov_name = strdup(carrier);
    copy->fabric_attr->prov_version = 0;
    free(copy->ep_attr->auth_key);
    free(copy->domain_attr->auth_key);
    copy->ep_attr->auth_key = copy->domain_attr->auth_key = NULL;
    copy->ep_attr->auth_key_size = copy->domain_attr->auth_key_size = 0;
    return copy;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context)
{
    struct fi_info *copy = for_carrier(info);
    pthread_mutex_lock(&lock);
    int status = derive_key(own_key, info);
    pthread_mutex_unlock(&lock);
    if (status == 0)
        status = real_domain.endpoint(domain, copy, endpoint, context);
    if (status == 0 && !IS("faulty"))
        OVERRIDE((*endpoint)->cm, names, own_names.getname = get_name);
    if (status == 0 && IS("faulty") && (info->caps & FI_COLLECTIVE) != 0)
        OVERRIDE((*endpoint)->collective, collectives, own_collectives.allreduce = allreduce);
    fi_freeinfo(copy);
    return status;
}

static int open_peers(struct fid_domain *domain, struct fi_av_attr *attributes,
                      struct fid_av **peers, void *context)
{
    int status = real_domain.av_open(domain, attributes, peers, context);
    if (status == 0 && !IS("faulty"))
        OVERRIDE((*peers)->ops, peers, own_peers.insert = add_peer);
    return status;
}

static int control_queue(struct fid *queue, int command, void *argument)
{
    if (command != FI_GETWAIT)
        return real_queue.control(queue, command, argument);
    *(int *)argument = silent_fd;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes,
                      struct fid_cq **queue, void *context)
{
    int status = real_domain.cq_open(domain, attributes, queue, context);
    if (status == 0 && (IS("psm2") || IS("psm3") || IS("novel")))
        OVERRIDE((*queue)->fid.ops, queue, own_queue.control = control_queue);
    if (status == 0 && IS("faulty") && attributes->format == FI_CQ_FORMAT_CONTEXT)
        OVERRIDE((*queue)->ops, reads, own_reads.read = read_queue);
    return status;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    struct fi_info *copy = for_carrier(info);
    int status = real_fabric.domain(fabric, copy, domain, context);
    if (status == 0)
        OVERRIDE((*domain)->ops, domain, own_domain.endpoint = open_endpoint;
                 own_domain.av_open = open_peers; own_domain.cq_open = open_queue);
    fi_freeinfo(copy);
    return status;
}

static int open_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context)
{
    struct fi_fabric_attr copy = *attributes;
    copy.prov_name = carrier;
    copy.prov_version = 0;
    int status = fi_fabric(&copy, fabric, context);
    if (status == 0)
        OVERRIDE((*fabric)->ops, fabric, own_fabric.domain = open_domain);
    return status;
}

/* One NIC serves every offer, so a copy is the same one and closing it does nothing. */
static int close_nic(struct fid *nic)
{
    return 0;
}

static int control_nic(struct fid *nic, int command, void *copy)
{
    *(struct fid **)copy = nic;
    return 0;
}

static uint32_t cxi_attributes[4]; /* a version, an address, the service and the VNI */
static struct fi_ops nic_operations = { sizeof(nic_operations), close_nic, .control = control_nic };
static struct fid_nic cxi_nic = { .fid.ops = &nic_operations, .prov_attr = cxi_attributes };

static void disguise(struct fi_info *offer, const struct fi_info *hints)
{
    free(offer->fabric_attr->prov_name);
    offer->fabric_attr->prov_name = NULL;
    if (IS("opx") && hints->ep_attr->max_msg_size > 0)
        offer->ep_attr->max_msg_size = hints->ep_attr->max_msg_size;
    if (IS("cxi") && offer->nic == NULL)
        offer->nic = &cxi_nic;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **offers)
{
    if (flags != 0 || hints == NULL) /* as when a utility provider asks */
        return -FI_ENODATA;
    struct fi_info *asked = fi_dupinfo(hints);
    struct fi_info *all = NULL;
    free(asked->fabric_attr->prov_name);
    asked->fabric_attr->prov_name = strdup("tcp");
    int status = fi_getinfo(version, node, service, 0, asked, &all);
    if (status == 0 && carrier[0] == '\0')
        snprintf(carrier, sizeof(carrier), "%s", all->fabric_attr->prov_name);
    for (const struct fi_info *offer = all; offer != NULL; offer = offer->next) {
        if (strcmp(offer->fabric_attr->prov_name, carrier) != 0)
            continue;
        disguise(*offers = fi_dupinfo(offer), hints);
        offers = &(*offers)->next;
    }
    fi_freeinfo(all);
    fi_freeinfo(asked);
    return status;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

/* Of two providers with one name, libfabric keeps the later. */
struct fi_provider *fi_prov_ini(void)
{
    static struct fi_provider provider = {
        .version = FI_VERSION(999, 0),
        .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
        .name = NAME,
        .getinfo = get_info,
        .fabric = open_fabric,
    };
    silent_fd = eventfd(0, EFD_CLOEXEC);
    cxi_attributes[0] = 1;
    cxi_attributes[2] = first_vni() != 0 ? CXI_SERVICE : 0;
    cxi_attributes[3] = first_vni();
    return &provider;
}
