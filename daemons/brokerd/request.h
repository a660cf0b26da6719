/* An operator's request to the broker, from the hello until its answer has gone out. */
#pragma once

#include "brokerd/stream.h"

int request_create(struct broker *broker, struct link *link, struct error *err);
/* For a stream's requests, or the broker's listings. */
void requests_pump(struct list *requests);
