/* Frames over an endpoint's stream of bytes: each is its header and then its body. */
#ifndef BW_TRANSPORT_LINK_FRAMES_H
#define BW_TRANSPORT_LINK_FRAMES_H

#include "transport/link/endpoint.h"

byway_status bw_send_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);
byway_status bw_receive_frames_as_bytes(struct bw_endpoint *endpoint, struct bw_frame_queue *queue);

/* For a link that keeps a place of its own: `moved` bytes into frame `number`. The first lists what
 * a sender has posted from there on. The second steps over the frames that lie wholly before it. */
unsigned bw_frames_list(struct bw_frame_queue *queue, uint64_t number, uint64_t moved,
                        struct bw_piece list[BW_ENDPOINT_PIECES]);
byway_status bw_frames_count(struct bw_frame_queue *queue, uint64_t *number, uint64_t *moved);

/* For a received header: fails if the frame has no room for the body. */
byway_status bw_frame_check_room(const struct bw_frame *frame);

#endif
