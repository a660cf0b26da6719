/* Whether what keeps the broker from serving a peer can pass, so that the peer should wait. */
#pragma once

#include "brokerd/feed.h"

/*
 * For a peer whose pools could not be made. A shortage becomes final if the peer would not fit even
 * in a broker that served nobody else. Each returns the error's code.
 */
int trouble_judge_sender(const struct stream *stream, struct error *err);
int trouble_judge_receiver(const struct feed *feed, const struct shape *cover, struct error *err);
/*
 * For a sender that fits only without the stream's receivers, which would wait for it for ever.
 * Has them wait in its place, and returns whether they have all gone.
 */
bool trouble_make_room(struct stream *stream);

/* For a failure of the log's. What the disk did can pass, and what the log holds cannot. */
int trouble_judge_disk(struct error *err);
