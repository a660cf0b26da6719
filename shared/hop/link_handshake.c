/*
 * The handshake leads from the hello to the welcome. With a key, the listener answers the hello
 * with a challenge, and each side proves the key over both sides' random numbers and the hello. The
 * caller goes first, so a stranger gets nothing to guess against.
 */
#include "hop/link_internal.h"
#include "hop/trust.h"

enum prover {
    PROVER_CALLER = 1,
    PROVER_LISTENER = 2,
    PROVER_CHANNEL = 3,
    PROVER_RAIL = 4, /* the listener, on a rail that joins */
    /* These never travel as they are. */
    PROVER_WRITERS_DIRECT_KEY = 5,
    PROVER_READERS_DIRECT_KEY = 6,
    PROVER_SEAL = 7,
};

static uint64_t prover_on(enum prover prover, uint64_t rail, uint64_t channel, uint64_t attempt)
{
    return prover | rail << 8 | channel << 16 | attempt << 32;
}

/* Each of these gives `proof`, or NULL when memory has run out. */
static struct proof *prove(const struct link *link, uint64_t prover, struct proof *proof)
{
    const struct {
        uint64_t prover;
        struct id link;
        struct id challenge;
        struct hello hello;
    } transcript = { prover, link->greeting.link, link->challenge, link->hello };
    return key_prove(&link->key, &transcript, sizeof(transcript), proof);
}

/* Zeros where there is no key. */
static struct proof *prove_if_keyed(const struct link *link, uint64_t prover, struct proof *proof)
{
    *proof = (struct proof){ 0 };
    return link->key.is_set ? prove(link, prover, proof) : proof;
}

static struct proof *prove_greeting(const struct link *link, const struct greeting *greeting,
                                    struct proof *proof)
{
    return prove_if_keyed(
        link, prover_on(PROVER_CHANNEL, greeting->rail, greeting->channel, greeting->attempt),
        proof);
}

static struct proof *prove_rail(const struct rail *rail, struct proof *proof)
{
    return prove_if_keyed(rail->link, prover_on(PROVER_RAIL, rail->index, 0, rail->attempt), proof);
}

static int send_proof(struct link *link, struct error *err)
{
    struct proof proof;
    if (prove(link, link->dials ? PROVER_CALLER : PROVER_LISTENER, &proof) == NULL)
        return error_no_memory(err);
    link_send(link, FRAME_PROOF, &proof, sizeof(proof));
    return 0;
}

_Static_assert(sizeof(struct proof) == (size_t)KEY_BYTES,
               "a proof serves as a key, and as its pad");

int link_make_direct_key(const struct link *sender, bool only_reads, struct key *key,
                         struct error *err)
{
    struct proof proof;
    if (prove(sender, only_reads ? PROVER_READERS_DIRECT_KEY : PROVER_WRITERS_DIRECT_KEY, &proof) ==
        NULL)
        return error_no_memory(err);
    *key = (struct key){ .is_set = true, .name = "from the broker" };
    memcpy(key->bytes, proof.bytes, sizeof(key->bytes));
    return 0;
}

int link_seal_key(const struct link *link, uint8_t bytes[KEY_BYTES], struct error *err)
{
    struct proof pad;
    if (prove(link, PROVER_SEAL, &pad) == NULL)
        return error_no_memory(err);
    for (size_t i = 0; i < KEY_BYTES; i++)
        bytes[i] ^= pad.bytes[i];
    return 0;
}

bool link_sign_greeting(const struct link *link, struct greeting *greeting)
{
    struct proof proof;
    if (prove_greeting(link, greeting, &proof) == NULL)
        return false;
    memcpy(greeting->proof, proof.bytes, sizeof(greeting->proof));
    return true;
}

bool link_trusts_greeting(const struct link *link, const struct greeting *greeting)
{
    struct proof expected;
    return prove_greeting(link, greeting, &expected) != NULL &&
           proof_matches(&expected, greeting->proof, sizeof(greeting->proof));
}

void link_prove_rail(struct rail *rail)
{
    struct proof proof;
    if (prove_rail(rail, &proof) == NULL)
        link_lack_memory(rail->link);
    else
        link_send_on(rail->lanes, FRAME_PROOF, &proof, sizeof(proof));
}

int link_on_rail_proof(struct rail *rail, const struct frame *frame, struct error *err)
{
    struct proof expected;
    struct proof given;
    if (prove_rail(rail, &expected) == NULL)
        return error_no_memory(err);
    if (frame->type != FRAME_PROOF || !frame_read(frame, &given, sizeof(given)) ||
        !proof_matches(&expected, &given, sizeof(given)))
        return error_set(err, -EACCES, "what listens there did not prove the key");
    rail_come_up(rail);
    return 0;
}

/*
 * A caller that has had its stream from a broker waits for that one to get its port back. Or any
 * user could make it drop what it holds of a pipe.
 */
void link_on_identified(struct channel *channel, uid_t user)
{
    struct lane *lane = lane_of(channel);
    struct link *link = lane->rail->link;
    struct error err;
    if (trust_check_listener(user, &channel->peer, &err) == 0) {
        if (link->state == LINK_DIALING)
            link->listener_user = user;
        return;
    }
    if (link_is_open(link) ||
        (link->hello.role != PEER_DIRECT && !id_is_zero(link->hello.stream_id)))
        err.code = -ERROR_AWAY;
    if (link->state == LINK_DIALING && err.code != -ERROR_AWAY)
        link_part(link, &err);
    else
        rail_fail(lane, &err);
}

static bool hello_is_valid(const struct link *link, const struct hello *hello)
{
    return hello->stream[NAME_BYTES - 1] == '\0' && hello->name[NAME_BYTES - 1] == '\0' &&
           name_hash(hello->stream) == link->greeting.stream_hash &&
           (hello->role == PEER_OPERATOR || shape_is_valid(&hello->shape)) &&
           hello->transfer_mode < MODE_COUNT && hello->lag < LAG_POLICY_COUNT &&
           hello->from < FROM_COUNT &&
           (hello->role != PEER_RECEIVER || hello->until.kind < UNTIL_KIND_COUNT) &&
           hello->rails >= 1 && hello->rails <= RAILS_MAX && hello->channels >= hello->rails &&
           hello->channels <= hello->rails * RAIL_CHANNELS_MAX;
}

static int on_hello(struct link *link, const struct frame *frame, struct error *err)
{
    struct hello *hello = &link->hello;
    bool has_key = link->keyring != NULL;
    if (link->dials || link->state != LINK_HELLO || !frame_read(frame, hello, sizeof(*hello)) ||
        !hello_is_valid(link, hello))
        return frame_unexpected(frame, err);
    if (name_check(hello->stream, err) < 0 ||
        ((hello->role == PEER_RECEIVER || hello->name[0] != '\0') &&
         name_check(hello->name, err) < 0))
        return error_code(err);
    if ((hello->has_key != 0) != has_key)
        return error_set(err, -ERROR_CONFLICT,
                         "the %s side has a key and the %s side has none; give both the same "
                         "pipeline.key_file",
                         has_key ? "listening" : "connecting",
                         has_key ? "connecting" : "listening");
    if (!has_key) {
        link_on_introduced(link);
        return 0;
    }
    core_random(link->core, &link->challenge, sizeof(link->challenge));
    link_move(link, LINK_PROVING);
    link_send(link, FRAME_CHALLENGE, &link->challenge, sizeof(link->challenge));
    return 0;
}

static int on_challenge(struct link *link, const struct frame *frame, struct error *err)
{
    if (!link->dials || link->state != LINK_HELLO || !link->key.is_set ||
        !frame_read(frame, &link->challenge, sizeof(link->challenge)))
        return frame_unexpected(frame, err);
    link_move(link, LINK_PROVING);
    link->has_asked = true;
    return send_proof(link, err);
}

/* Leaves the link with the key that made the proof. A caller accepts only the one that it proved.
 */
static int check_proof(struct link *link, const struct proof *given, struct error *err)
{
    const struct key_set valid =
        link->dials ? (struct key_set){ { link->key }, 1 } : keyring_keys(link->keyring);
    for (unsigned i = 0; i < valid.count; i++) {
        struct proof expected;
        link->key = valid.keys[i];
        if (prove(link, link->dials ? PROVER_LISTENER : PROVER_CALLER, &expected) == NULL)
            return error_no_memory(err);
        if (proof_matches(&expected, given, sizeof(*given)))
            return 0;
    }
    return error_set(err, -ERROR_CONFLICT, DIFFERENT_KEYS_TEXT);
}

static int on_proof(struct link *link, const struct frame *frame, struct error *err)
{
    struct proof given;
    if (link->state != LINK_PROVING || !frame_read(frame, &given, sizeof(given)))
        return frame_unexpected(frame, err);
    if (check_proof(link, &given, err) < 0 || (!link->dials && send_proof(link, err) < 0))
        return error_code(err);
    link_on_introduced(link);
    return 0;
}

static int check_listener_has_proved(const struct link *link, struct error *err)
{
    if (!link->key.is_set || link->is_introduced)
        return 0;
    return error_set(err, -ERROR_CONFLICT, "%s did not prove the key; check the address",
                     address_format(&link->peer).text);
}

int link_on_addresses(struct link *link, const struct frame *frame, struct error *err)
{
    char *text = frame->type == FRAME_REDIRECT ? link->redirect : link->brokers;
    if (!link->dials || frame->bytes >= DIRECT_TEXT_BYTES)
        return frame_unexpected(frame, err);
    if (check_listener_has_proved(link, err) < 0)
        return error_code(err);
    memcpy(text, frame->body, frame->bytes);
    text[frame->bytes] = '\0';
    return 0;
}

static int on_welcome(struct link *link, const struct frame *frame, struct error *err)
{
    struct welcome welcome;
    if (!link->dials || link->state > LINK_DECIDING ||
        !frame_read(frame, &welcome, sizeof(welcome)) ||
        welcome.forward_strategy >= FORWARD_STRATEGY_COUNT ||
        welcome.ack_timing >= ACK_TIMING_COUNT)
        return frame_unexpected(frame, err);
    if (check_listener_has_proved(link, err) < 0)
        return error_code(err);
    link_on_welcome(link, &welcome);
    return 0;
}

int link_on_handshake(struct link *link, const struct frame *frame, struct error *err)
{
    link->answer_due_ns = FOREVER;
    switch (frame->type) {
    case FRAME_HELLO:
        return on_hello(link, frame, err);
    case FRAME_CHALLENGE:
        return on_challenge(link, frame, err);
    case FRAME_PROOF:
        return on_proof(link, frame, err);
    case FRAME_WELCOME:
        return on_welcome(link, frame, err);
    case FRAME_REDIRECT:
    case FRAME_BROKERS:
        return link_on_addresses(link, frame, err);
    default:
        return frame_unexpected(frame, err);
    }
}
