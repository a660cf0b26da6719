/*
 * Some fabrics keep jobs apart by a key, which their providers take from the job or the user. A
 * broker serves many of both, so Weir chooses the key that most peers can share.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/checksum.h"
#include "transport/ofi/internal.h"

#define UUID_DIGITS 32
#define PSM_UUID_FORM "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
/* The providers' own, where they see no job and no user. */
#define PSM_DEFAULT_UUID "00FF00FF-0000-0000-0000-00FF00FF00FF"

/* These two layouts are cxi's. Only a libfabric that was built with it has their header. */
struct cxi_nic {
    uint32_t version;
    uint32_t address;
    uint32_t service; /* 0 if this process may use none */
    uint32_t vni;
};

struct cxi_key {
    uint32_t service;
    uint16_t vni;
};

static bool is_psm_uuid(const char *text)
{
    bool fits = strlen(text) == strlen(PSM_UUID_FORM);
    for (size_t i = 0; fits && text[i] != '\0'; i++)
        fits = PSM_UUID_FORM[i] == '-' ? text[i] == '-' : isxdigit((unsigned char)text[i]) != 0;
    return fits;
}

static bool is_opx_uuid(const char *text)
{
    size_t count = strspn(text, "0123456789abcdefABCDEF");
    return count > 0 && count <= UUID_DIGITS && text[count] == '\0';
}

static void take_uuid(struct job_key *key, const char *text)
{
    for (size_t count = 0; *text != '\0'; text++) {
        if (*text == '-')
            continue;
        uint8_t *byte = &key->auth[count++ / 2];
        *byte = (uint8_t)(*byte * 16UL + strtoul((const char[]){ *text, '\0' }, NULL, 16));
    }
    key->mark = checksum_extend(0, key->auth, sizeof(key->auth)) | 1;
}

/* A provider would only log a malformed one, and go on with another. */
static int read_uuid(struct job_key *key, const struct traits *traits, struct error *err)
{
    const char *chosen = getenv(traits->key_variable);
    bool is_psm = traits->job_key == JOB_KEY_PSM;
    if (chosen != NULL && !(is_psm ? is_psm_uuid : is_opx_uuid)(chosen))
        return error_set(
            err, -ERROR_CONFLICT, "%s is no job key; unset it, or write %s", traits->key_variable,
            is_psm ? "hexadecimal digits as " PSM_UUID_FORM : "1 to 32 hexadecimal digits");
    if (chosen != NULL || is_psm)
        take_uuid(key, chosen != NULL ? chosen : PSM_DEFAULT_UUID);
    key->auth_bytes = is_psm ? sizeof(key->auth) : 0;
    if (chosen != NULL)
        text_format(key->text, sizeof(key->text), "with %s", traits->key_variable);
    return 0;
}

/* The provider takes the list's first, which is one step's. The last is the whole job's. */
static uint32_t widest_vni(uint32_t providers_vni)
{
    const char *list = getenv("SLINGSHOT_VNIS");
    const char *comma = list != NULL ? strrchr(list, ',') : NULL;
    if (comma == NULL || strtoul(list, NULL, 10) != providers_vni)
        return providers_vni;
    unsigned long last = strtoul(comma + 1, NULL, 10);
    return last > 0 && last <= UINT16_MAX ? (uint32_t)last : providers_vni;
}

static int read_vni(struct job_key *key, const struct fi_info *offer, struct error *err)
{
    const struct cxi_nic *nic = offer->nic != NULL ? offer->nic->prov_attr : NULL;
    if (nic == NULL || nic->version == 0)
        return 0;
    if (nic->service == 0)
        return error_set(err, -ERROR_CONFLICT,
                         "this process has no Slingshot service, and so no VNI; start it with the "
                         "job's launcher (on one node, as \"srun --network=single_node_vni\"), or "
                         "have a service made for this user");
    key->mark = widest_vni(nic->vni);
    text_format(key->text, sizeof(key->text), "on VNI %" PRIu32, key->mark);
    if (key->mark != nic->vni) {
        const struct cxi_key auth = { nic->service, (uint16_t)key->mark };
        memcpy(key->auth, &auth, sizeof(auth));
        key->auth_bytes = sizeof(auth);
    }
    return 0;
}

int job_key_read(struct job_key *key, const struct traits *traits, const struct fi_info *offer,
                 struct error *err)
{
    *key = (struct job_key){ 0 };
    if (traits->job_key == JOB_KEY_NONE)
        return 0;
    return traits->job_key == JOB_KEY_VNI ? read_vni(key, offer, err) : read_uuid(key, traits, err);
}

static bool replace(uint8_t **auth, size_t *auth_bytes, const struct job_key *key)
{
    free(*auth);
    *auth = malloc(key->auth_bytes);
    *auth_bytes = key->auth_bytes;
    return *auth != NULL && memcpy(*auth, key->auth, key->auth_bytes) != NULL;
}

/* Unlike a variable, this leaves the key of a program's MPI library as it is. */
int job_key_apply(const struct job_key *key, const struct traits *traits, struct fi_info *offer,
                  struct error *err)
{
    struct fi_ep_attr *endpoint = offer->ep_attr;
    struct fi_domain_attr *domain = offer->domain_attr;
    if (key->auth_bytes == 0)
        return 0;
    bool is_applied =
        replace(&endpoint->auth_key, &endpoint->auth_key_size, key) &&
        (traits->job_key != JOB_KEY_VNI || replace(&domain->auth_key, &domain->auth_key_size, key));
    return is_applied ? 0 : error_no_memory(err);
}

int job_key_check_peer(const struct job_key *key, const struct traits *traits, uint32_t peer_mark,
                       struct error *err)
{
    if (key->mark == peer_mark || key->mark == 0 || peer_mark == 0)
        return 0;
    if (traits->job_key == JOB_KEY_VNI)
        return error_set(err, -ERROR_CONFLICT,
                         "the peer is on Slingshot VNI %" PRIu32 ", and this end on %" PRIu32
                         "; start both in one job step, or in one job with \"--network=job_vni\"",
                         peer_mark, key->mark);
    return error_set(err, -ERROR_CONFLICT,
                     "the peer has another job key on %s; give both ends the same %s, or neither",
                     traits->name, traits->key_variable);
}
