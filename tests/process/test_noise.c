/* Real daemons on tcp and tls, with a relay on loopback between them that flips one bit. */
#include "support/relay.h"
#include "transport/transport.h"

#define COMMON " sender_to_broker.message_size=16KiB pipeline.reconnect_timeout=forever "
#define ALTERED "as it does when bytes are altered on their way"

struct noise {
    const char *name; /* one on tls starts with that */
    bool is_senders;
    struct flip flip;
    const char *news;
};

/* clang-format off */
static const struct noise noises[] = {
    { "in_a_senders_payload", true, { TO_BROKER, 100000, 1, NULL }, "the broker says: the message at" },
    { "in_a_receivers_payload", false, { TO_CLIENT, 100000, 1, NULL }, "arrived with a wrong checksum" },
    { "in_a_greeting", true, { TO_BROKER, 4, 2, NULL }, "trying again" },
    { "in_a_hello", true, { TO_BROKER, GREETING_BYTES + 60, 1, NULL }, "a control message arrived" },
    { "in_a_welcome", false, { TO_CLIENT, 30, 1, NULL }, "a control message arrived" },
    { "in_a_packets_type", true, { TO_CLIENT, 1, 1, NULL }, "does not speak Weir's protocol" },
    /* It asks for 8 KiB more, which heartbeats would take minutes to make up. */
    { "in_a_packets_length", false, { TO_CLIENT, 5, 0x20, NULL }, "the peer was silent" },

    { "tls_in_a_senders_payload", true, { TO_BROKER, 100000, 1, NULL }, "trying again" },
    { "tls_in_a_receivers_payload", false, { TO_CLIENT, 100000, 1, NULL }, ALTERED },
    /* These two must not pass for a peer without TLS, or for a wrong key, which are final. */
    { "tls_in_the_first_byte", true, { TO_BROKER, 0, 0x40, NULL }, ALTERED },
    { "tls_in_the_keys_identity", true, { TO_BROKER, 9, 1, "weir-" }, ALTERED },
    { "tls_in_the_callers_handshake", false, { TO_BROKER, 20, 1, NULL }, ALTERED },
    { "tls_in_the_listeners_handshake", false, { TO_CLIENT, 20, 1, NULL }, ALTERED },
};
/* clang-format on */

/* On tls the checksums are off, so that nothing but TLS can notice. */
static void the_client_says_so_and_the_copy_is_whole(void **state)
{
    const struct noise *noise = *state;
    char relayed[96];
    test_scheme = strncmp(noise->name, "tls", 3) == 0 ? "tls" : "tcp";
    const char *sums = test_is_on_tls() ? "pipeline.verify_checksums=false" : "";
    make_input("input", 300000);
    struct process *broker = start_broker(sums);
    const struct relay relay = relay_start(broker, &noise->flip);
    text_format(relayed, sizeof(relayed), "%s%s", relay.address,
                strstr(noise->news, "silent") != NULL ? " pipeline.peer_timeout=1s" : "");
    struct process *sender = run(0, "srcd %s sender.input=input" COMMON "%s",
                                 noise->is_senders ? relayed : address_of(broker), sums);
    struct process *receiver = run(0, "sinkd %s receiver.output=output" COMMON "%s",
                                   noise->is_senders ? address_of(broker) : relayed, sums);
    check_contains(errors_of(noise->is_senders ? sender : receiver), noise->news);
    assert_same_files("output", "input");
    relay_stop(&relay);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(noises)];
    for (size_t i = 0; i < COUNT_OF(noises); i++)
        tests[i] = (struct CMUnitTest){ noises[i].name, the_client_says_so_and_the_copy_is_whole,
                                        scratch_enter, processes_leave, (void *)&noises[i] };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
