/*
 * The thread that frees destroyed groups which could not be freed at once, so that their memory
 * comes back without another call. It runs only while there are any. It is the library's one thread
 * that frees GPU resources, and it may block in the driver, since nothing else depends on it.
 */
#ifndef BW_TRANSPORT_RECLAIMER_H
#define BW_TRANSPORT_RECLAIMER_H

#include "device/device.h"

/* After a device has been opened: has exit() stop the thread before it tears that driver down. */
void bw_reclaimer_watch_exit(const struct bw_device *device);

/* With the process's lock. If no thread can start, the next create or destroy does its work. */
void bw_reclaimer_start(void);

/* The process is exiting, so the thread must make no further call of a driver. */
bool bw_reclaimer_is_stopping(void);

#endif
