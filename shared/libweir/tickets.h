/*
 * Each loan or received message that the program holds has a ticket, which is good until it is
 * given back. So a copy of a struct weir_message cannot give anything back twice. The caller
 * serialises all calls.
 */
#pragma once

#include <stdint.h>

#define NO_TICKET 0

struct ticket_slot;

/* All zero is an empty table. It grows to the most that the program has held at once. */
struct tickets {
    struct ticket_slot *slots;
    uint32_t count;
    uint32_t capacity;
    uint32_t first_free; /* counted from 1; 0 if there is none */
};

/* The new ticket has no holder yet. Returns NO_TICKET when memory has run out. */
uint64_t tickets_add(struct tickets *tickets);
void tickets_set_holder(struct tickets *tickets, uint64_t ticket, void *holder);
/* For any number. Returns NULL unless it is a ticket that is good. */
void *tickets_find_holder(const struct tickets *tickets, uint64_t ticket);
void tickets_remove(struct tickets *tickets, uint64_t ticket);
void tickets_destroy(struct tickets *tickets);
