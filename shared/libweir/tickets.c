#include "libweir/tickets.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

/* A ticket is its slot's generation in the upper half, and its number from 1 in the lower. */
struct ticket_slot {
    void *holder;
    uint32_t generation;
    uint32_t next_free;
};

static struct ticket_slot *slot_of(const struct tickets *tickets, uint64_t ticket)
{
    return &tickets->slots[(uint32_t)ticket - 1];
}

uint64_t tickets_add(struct tickets *tickets)
{
    if (tickets->first_free == 0 && tickets->count == tickets->capacity) {
        uint32_t capacity = tickets->capacity > 0 ? 2 * tickets->capacity : FIRST_CAPACITY;
        void *slots = capacity > tickets->capacity
                          ? reallocarray(tickets->slots, capacity, sizeof(struct ticket_slot))
                          : NULL;
        if (slots == NULL)
            return NO_TICKET;
        tickets->slots = slots;
        tickets->capacity = capacity;
    }
    if (tickets->first_free == 0) {
        tickets->slots[tickets->count] = (struct ticket_slot){ 0 };
        tickets->first_free = ++tickets->count;
    }
    uint32_t number = tickets->first_free;
    const struct ticket_slot *slot = slot_of(tickets, number);
    tickets->first_free = slot->next_free;
    return (uint64_t)slot->generation << 32 | number;
}

void tickets_set_holder(struct tickets *tickets, uint64_t ticket, void *holder)
{
    slot_of(tickets, ticket)->holder = holder;
}

void *tickets_find_holder(const struct tickets *tickets, uint64_t ticket)
{
    if ((uint32_t)ticket == 0 || (uint32_t)ticket > tickets->count)
        return NULL;
    const struct ticket_slot *slot = slot_of(tickets, ticket);
    return slot->generation == ticket >> 32 ? slot->holder : NULL;
}

void tickets_remove(struct tickets *tickets, uint64_t ticket)
{
    struct ticket_slot *slot = slot_of(tickets, ticket);
    *slot = (struct ticket_slot){ NULL, slot->generation + 1, tickets->first_free };
    tickets->first_free = (uint32_t)ticket;
}

void tickets_destroy(struct tickets *tickets)
{
    free(tickets->slots);
}
