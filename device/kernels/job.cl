/* A message in a kernel's hands, and what the kernel publishes about it. */

/* One block's view of the message in hand. */
struct job {
    struct bw_run run;
    struct patience patience;
    bw_u64 side;       /* this end's struct bw_side */
    bw_u64 flags;      /* its struct bw_lane_flags */
    bw_u64 peer_flags; /* the other end's */
    bw_u64 data;       /* the receiver's slots */
    bw_u64 number;
    bw_u64 position;
    struct bw_work work;
    int peer_is_device;
    unsigned block; /* within the run; block 0 leads */
};

INLINE void open_job(struct job *job, struct bw_run run)
{
    job->run = run;
    job->side = run.channel + run.role * sizeof(struct bw_side);
    job->flags = run.lane + run.role * sizeof(struct bw_lane_flags);
    job->peer_flags = run.peer_lane + (1 - run.role) * sizeof(struct bw_lane_flags);
    job->data = (run.role == BW_SENDER ? run.peer_lane : run.lane) + BW_LANE_OFFSET;
    job->number = run.number;
    job->position = run.position;
    job->work = run.first;
}

/* Waits until the peer's position is within `slack` of `position`. */
INLINE int await_position(const struct job *job, bw_u64 position, bw_u64 slack)
{
    const bw_u64 peer = job->run.channel + (1 - job->run.role) * sizeof(struct bw_side);
    return position <= job->run.peer_position + slack ||
           block_awaits(&job->patience, FIELD(peer, bw_side, position), position - slack);
}

/* On a busy GPU the last block may start long after the first. */
INLINE void report_start(const struct job *job)
{
    if (job->block == 0)
        store_flag(FIELD(job->side, bw_side, arrived), job->number + 1);
    if (job->block + 1 == job->run.blocks)
        store_flag(FIELD(job->side, bw_side, started), job->number + 1);
}

INLINE void report_end(const struct job *job)
{
    if (job->run.role == BW_SENDER)
        store_flag(FIELD(job->peer_flags, bw_lane_flags, sent), job->number + 1);
    store_flag(FIELD(job->side, bw_side, position), job->position + BW_SPAN(job->work.bytes));
    store_flag(FIELD(job->side, bw_side, done), job->number + 1);
}
