/* Which of libfabric's providers a scheme names, and which of its NICs an address. */
#include <ctype.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "host/interfaces.h"
#include "transport/ofi/internal.h"
#include "transport/ofi/module.h"

/* Below this, older EFA devices only emulate their reads. */
#define API_VERSION FI_VERSION(1, 18)
/* About what a provider pins for itself, beside a channel's datagrams. */
#define PROVIDER_LOCKED_BYTES (6 * MIB)

static const struct traits known_traits[] = {
    { "tcp", .waking = WAKES_ALWAYS },
    { "net", .waking = WAKES_ALWAYS },
    { "verbs", .waking = WAKES_ALWAYS },
    /* These give a descriptor, which only a call that makes progress can make readable. */
    { "psm2", WAKES_NEVER, JOB_KEY_PSM, "FI_PSM2_UUID" },
    { "psm3", WAKES_NEVER, JOB_KEY_PSM, "FI_PSM3_UUID" },
    { "opx", WAKES_NEVER, JOB_KEY_OPX, "FI_OPX_UUID" },
    { "cxi", .job_key = JOB_KEY_VNI },
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct provider *providers;

int fabric_error(struct error *err, long status, const char *what)
{
    return error_set(err, -EIO, "libfabric cannot %s: %s", what, fi_strerror((int)-status));
}

/* The fabric efa-direct gives the size of its reads as that of its messages, which are short. */
static bool fits_datagrams(const struct fi_info *offer)
{
    const char *fabric = offer->fabric_attr->name;
    return offer->ep_attr->max_msg_size >= sizeof(struct datagram) &&
           (fabric == NULL || strcmp(fabric, "efa-direct") != 0);
}

/* This is no job for a hint: opx would make that its limit, for pulls too. */
static struct fi_info *without_short_messages(struct fi_info *offers)
{
    for (struct fi_info **link = &offers, *offer = NULL; (offer = *link) != NULL;) {
        if (fits_datagrams(offer)) {
            link = &offer->next;
            continue;
        }
        *link = offer->next;
        offer->next = NULL;
        fi_freeinfo(offer);
    }
    return offers;
}

static struct fi_info *ask_for(const char *name, uint64_t capabilities, int mr_mode)
{
    struct fi_info *offers = NULL;
    struct fi_info *hints = fi_allocinfo();
    if (hints == NULL ||
        (name[0] != '\0' && (hints->fabric_attr->prov_name = strdup(name)) == NULL)) {
        fi_freeinfo(hints);
        return NULL;
    }
    hints->caps = FI_MSG | FI_SEND | FI_RECV | capabilities;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode =
        mr_mode | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    uint64_t version =
        min_u64(min_u64(API_VERSION, fi_version()), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    if (fi_getinfo((uint32_t)version, NULL, NULL, 0, hints, &offers) != 0)
        offers = NULL;
    fi_freeinfo(hints);
    return offers;
}

/* Every mode is offered, and whatever comes back is obeyed. */
static struct fi_info *ask(const char *name)
{
    return without_short_messages(ask_for(name, FI_RMA | FI_READ | FI_REMOTE_READ, FI_MR_LOCAL));
}

/* "verbs" of "verbs;ofi_rxm" */
static int core_name_length(const struct fi_info *offer)
{
    return (int)strcspn(offer->fabric_attr->prov_name, ";");
}

static const struct traits *traits_of(const struct fi_info *offer)
{
    static const struct traits unknown = { .name = "" };
    size_t length = (size_t)core_name_length(offer);
    for (size_t i = 0; i < COUNT_OF(known_traits); i++)
        if (strlen(known_traits[i].name) == length &&
            strncasecmp(known_traits[i].name, offer->fabric_attr->prov_name, length) == 0)
            return &known_traits[i];
    return &unknown;
}

static void describe(char *out, size_t size)
{
    char names[ERROR_TEXT_BYTES] = "";
    char name[120];
    struct fi_info *offers = ask("");
    for (const struct fi_info *offer = offers; offer != NULL; offer = offer->next) {
        struct job_key key;
        struct error err;
        if (job_key_read(&key, traits_of(offer), offer, &err) < 0)
            text_format(key.text, sizeof(key.text), "with no usable job key");
        text_format(name, sizeof(name), " %.*s%s%s,", core_name_length(offer),
                    offer->fabric_attr->prov_name, key.text[0] != '\0' ? " " : "", key.text);
        if (strstr(names, name) == NULL)
            text_append(names, sizeof(names), "%s", name);
    }
    fi_freeinfo(offers);
    text_format(out, size, "libfabric %u.%u offers%.*s%s", FI_MAJOR(fi_version()),
                FI_MINOR(fi_version()), names[0] != '\0' ? (int)strlen(names) - 1 : 5,
                names[0] != '\0' ? names : " none",
                getenv("FI_PROVIDER") != NULL ? " under this FI_PROVIDER" : "");
}

static struct provider *look_up(const char *scheme)
{
    struct provider *provider = providers;
    while (provider != NULL && strcasecmp(provider->scheme, scheme) != 0)
        provider = provider->next;
    return provider;
}

static struct provider *add(const char *scheme, struct fi_info *offers)
{
    struct provider *provider = malloc(sizeof(*provider));
    if (provider == NULL) {
        fi_freeinfo(offers);
        return NULL;
    }
    *provider =
        (struct provider){ ofi_template, traits_of(offers), .offers = offers, .next = providers };
    for (size_t i = 0; scheme[i] != '\0' && i + 1 < sizeof(provider->scheme); i++)
        provider->scheme[i] = (char)tolower((unsigned char)scheme[i]);
    provider->transport.scheme = provider->scheme;
    provider->transport.registers_memory = true;
    provider->transport.needs_device = strncmp(offers->fabric_attr->prov_name, "verbs", 5) == 0;
    if ((offers->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ENDPOINT)) != 0)
        provider->transport.locked_bytes = DATAGRAM_MEMORY_BYTES + PROVIDER_LOCKED_BYTES;
    return providers = provider;
}

/* A job may have been given only some of the NICs. */
static int check_job_key(const struct fi_info *offers, struct error *err)
{
    struct job_key key;
    for (const struct fi_info *offer = offers; offer != NULL; offer = offer->next)
        if (traits_of(offer) == traits_of(offers) &&
            job_key_read(&key, traits_of(offer), offer, err) == 0)
            return 0;
    return error_code(err);
}

static int find_named(const char *scheme, const struct transport **out, struct error *err)
{
    const char *name = scheme + strlen(OFI_SCHEME) + (scheme[strlen(OFI_SCHEME)] == '+');
    const struct provider *provider = look_up(scheme);
    struct fi_info *offers = provider == NULL && strlen(scheme) < SCHEME_BYTES ? ask(name) : NULL;
    char text[ERROR_TEXT_BYTES];
    if (provider == NULL && offers == NULL) {
        describe(text, sizeof(text));
        return error_set(err, -EPROTONOSUPPORT,
                         "no provider%s%.40s can be used on this host; choose another: %s",
                         name[0] != '\0' ? " named " : "", name, text);
    }
    if (offers != NULL && check_job_key(offers, err) < 0) {
        fi_freeinfo(offers);
        return error_code(err);
    }
    if (provider == NULL && (provider = add(scheme, offers)) == NULL)
        return error_no_memory(err);
    *out = &provider->transport;
    return 0;
}

/* A bare "ofi" gives the transport of the provider that it has got, by that one's name. */
int provider_find(const char *scheme, const struct transport **out, struct error *err)
{
    char best[SCHEME_BYTES];
    pthread_mutex_lock(&lock);
    int status = find_named(scheme, out, err);
    if (status == 0 && strlen(scheme) <= strlen(OFI_SCHEME "+")) {
        const struct fi_info *offer = OWNER_OF(*out, struct provider, transport)->offers;
        status = find_named(text_format(best, sizeof(best), OFI_SCHEME "+%.*s",
                                        core_name_length(offer), offer->fabric_attr->prov_name),
                            out, err);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static bool has_ip_address(const struct fi_info *offer)
{
    return offer->src_addr != NULL &&
           (offer->addr_format == FI_SOCKADDR || offer->addr_format == FI_SOCKADDR_IN ||
            offer->addr_format == FI_SOCKADDR_IN6);
}

/* A provider with addresses of its own kind is matched to an interface by its slot on the bus. */
static bool is_on_interface(const struct fi_info *offer, const struct address *local)
{
    char text[PATH_MAX];
    char device[PATH_MAX];
    char interface[INTERFACE_NAME_BYTES];
    struct address address;
    if (has_ip_address(offer)) {
        address_from_socket(&address, "", offer->src_addr);
        return address_is_same_host(&address, local);
    }
    if (offer->nic == NULL || offer->nic->bus_attr == NULL ||
        offer->nic->bus_attr->bus_type != FI_BUS_PCI ||
        !interface_name_of(interface, address_in_numbers(local).host) ||
        realpath(text_format(text, sizeof(text), "/sys/class/net/%s/device", interface), device) ==
            NULL)
        return false;
    const struct fi_pci_attr *slot = &offer->nic->bus_attr->attr.pci;
    return strstr(device, text_format(text, sizeof(text), "/%04x:%02x:%02x.%x", slot->domain_id,
                                      slot->bus_id, slot->device_id, slot->function_id)) != NULL;
}

int provider_choose(const struct provider *provider, const struct address *local,
                    const struct fi_info **offer, struct error *err)
{
    const struct fi_info *first = provider->offers;
    char known[ERROR_TEXT_BYTES / 2] = "";
    for (*offer = first; *offer != NULL; *offer = (*offer)->next) {
        struct address address;
        if (strcmp((*offer)->fabric_attr->prov_name, first->fabric_attr->prov_name) != 0)
            continue;
        if (is_on_interface(*offer, local))
            return 0;
        if (!has_ip_address(*offer))
            continue;
        address_from_socket(&address, "", (*offer)->src_addr);
        if (strstr(known, address.host) == NULL)
            text_append(known, sizeof(known), "%s%s", known[0] != '\0' ? " or " : "", address.host);
    }
    *offer = first;
    return known[0] == '\0' ? 0
                            : error_set(err, -ENODEV, "%s has no NIC with the address %s; use %s",
                                        provider->scheme, address_in_numbers(local).host, known);
}

/* Collectives are given no descriptors, which rxm would not pass on. */
int provider_choose_for_collectives(const struct provider *provider, const struct address *local,
                                    struct fi_info **offer, struct error *err)
{
    struct provider capable = *provider;
    const struct fi_info *chosen = NULL;
    char name[SCHEME_BYTES];
    text_format(name, sizeof(name), "%.*s", core_name_length(provider->offers),
                provider->offers->fabric_attr->prov_name);
    *offer = NULL;
    if ((capable.offers = ask_for(name, FI_COLLECTIVE, 0)) == NULL)
        return 0;
    int status = provider_choose(&capable, local, &chosen, err);
    if (status == 0 && (*offer = fi_dupinfo(chosen)) == NULL)
        status = error_no_memory(err);
    fi_freeinfo(capable.offers);
    return status;
}

__attribute__((visibility("default")))
const struct ofi_module weir_ofi_module = { WEIR_VERSION, provider_find, describe, &ofi_group_ops };
