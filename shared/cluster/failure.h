/* Puts into words why a request to etcd failed, and what to do about it. */
#pragma once

#include "base/json.h"
#include "cluster/libcurl.h"

#define HTTP_OK 200

/* For a request that got no whole answer. `detail` is libcurl's, and may be empty. */
void failure_of_transfer(CURLcode code, const char *detail, int system_code, bool has_tls,
                         struct error *err);
/* For an answer that is a refusal, or is not etcd's. `answer` is NULL if the text is not JSON. */
void failure_of_answer(long status, const json_t *answer, const char *text, size_t bytes,
                       struct error *err);
/* For a refusal in etcd's own words. Returns the code. */
int failure_of_message(const char *message, struct error *err);
