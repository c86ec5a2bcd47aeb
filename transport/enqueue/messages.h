/* Posts sends and receives, for every vendor and path. */
#ifndef BW_TRANSPORT_ENQUEUE_MESSAGES_H
#define BW_TRANSPORT_ENQUEUE_MESSAGES_H

#include "transport/group/group.h"

/* Posts checked calls, of any groups, so that none waits for another. Sets their requests. */
byway_status bw_post(struct bw_call *calls, size_t count);

#endif
