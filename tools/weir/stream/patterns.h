/* These list and drop the patterns that a broker keeps for receivers. Both give an exit status. */
#pragma once

#include "client/operator.h"

int stream_list_patterns(struct operator_client *client, bool as_json);
/* Also drops the receiver's cursors in the streams that match, unless another pattern has them. */
int stream_forget_pattern(struct operator_client *client, const char *pattern,
                          const char *receiver);
