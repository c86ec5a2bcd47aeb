/* Frames over an endpoint's stream of bytes: each is its header and then its body. */
#ifndef BW_TRANSPORT_LINK_FRAMES_H
#define BW_TRANSPORT_LINK_FRAMES_H

#include "transport/link/endpoint.h"

byway_status bw_send_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);
byway_status bw_receive_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);

/* For a received header: fails if the frame has no room for the body. */
byway_status bw_frame_check_room(const struct bw_frame *frame);

#endif
