library_deps += dependency('libsodium')

# The probe's helper is installed in a folder of Byway's own beside the library. The tools find it by
# a relative path, so that an installation can be moved.
helper_dir = lib_dir / 'byway'
helper_from_bindir = get_option('libdir') / 'byway'
foreach part : get_option('bindir').split('/')
  helper_from_bindir = '..' / helper_from_bindir
endforeach
library_sources += configure_file(output: 'layout.h',
  configuration: {'BW_HELPER_FROM_BINDIR': '"@0@"'.format(helper_from_bindir)})

library_sources += files(
  'bootstrap/acceptor.c', 'bootstrap/address_list.c', 'bootstrap/byte_queue.c', 'bootstrap/closer.c',
  'bootstrap/config.c', 'bootstrap/control_socket.c', 'bootstrap/dial.c', 'bootstrap/follower.c',
  'bootstrap/handshake.c', 'bootstrap/id.c', 'bootstrap/interfaces.c', 'bootstrap/leader.c', 'bootstrap/listen.c',
  'bootstrap/listener.c', 'bootstrap/mux.c', 'bootstrap/peer_info.c', 'bootstrap/rendezvous.c',
  'bootstrap/reconnect.c', 'bootstrap/resumable.c', 'bootstrap/socket.c',
  'link/frames.c', 'link/pattern.c',
  'conn/conn.c', 'conn/ll.c', 'conn/shape.c', 'conn/slot_pool.c',
  'plan/link_table.c',
  'group/call_log.c', 'group/coll_status.c', 'group/control.c', 'group/device_layout.c',
  'group/failure.c', 'group/graph_resources.c', 'group/hold.c', 'group/idle.c', 'group/lineage.c',
  'group/live.c', 'group/monitor_wake.c', 'group/progress_wake.c', 'group/quiesce.c',
  'probe/cache.c', 'probe/helper.c', 'probe/probe.c', 'probe/rounds.c', 'probe/serve.c',
  'path/control_links.c', 'path/link_table.c', 'path/multicast.c', 'path/own_memory.c',
  'path/pair.c', 'path/segment.c', 'path/shared_memory.c', 'path/staged.c',
  'path/mapped/arena.c', 'path/mapped/device_buffers.c', 'path/mapped/mappings.c',
  'path/mapped/registry.c',
  'path/net/attach.c', 'path/net/choice.c', 'path/net/connector.c', 'path/net/direct.c',
  'path/net/net.c', 'path/net/pool.c', 'path/net/provider.c', 'path/net/regions.c',
  'path/net/striping.c',
  'proxy/collectives.c', 'proxy/messages.c', 'proxy/offer.c',
  'exec/bind.c', 'exec/chunk.c', 'exec/method.c', 'exec/queue.c', 'exec/work_fifo.c',
  'exec/cpu/collectives.c', 'exec/cpu/messages.c',
  'exec/kernel/collectives.c', 'exec/kernel/ll_kernel.c', 'exec/kernel/messages.c',
  'exec/kernel/pool.c', 'exec/kernel/work.c',
  'exec/stream/collectives.c', 'exec/stream/in_place.c', 'exec/stream/lending.c',
  'exec/stream/messages.c',
  'progress/captured_ops.c', 'progress/collectives.c', 'progress/progress.c', 'progress/thread.c',
  'progress/wait.c',
  'enqueue/capture.c', 'enqueue/coll_steps.c', 'enqueue/collectives.c', 'enqueue/launch_order.c',
  'enqueue/messages.c', 'enqueue/nan_check.c', 'enqueue/route.c', 'enqueue/schedule.c',
  'enqueue/side_streams.c',
  'monitor/drain.c', 'monitor/flood.c', 'monitor/hang_detector.c', 'monitor/heartbeat.c',
  'monitor/monitor.c', 'monitor/receive.c', 'monitor/status.c', 'monitor/status_report.c',
  'monitor/status_socket.c', 'monitor/step.c', 'monitor/transfers.c', 'monitor/waits.c',
  'recovery/agreement.c', 'recovery/membership.c', 'recovery/watcher.c',
  'coll_setup.c', 'connect.c', 'create.c', 'create_all.c', 'derive.c', 'destroy.c', 'exit.c',
  'query.c', 'reclaimer.c', 'recover.c',
  'agent/agent.c', 'agent/connect.c', 'agent/copier.c', 'agent/initiator.c', 'agent/kernel_list.c',
  'agent/notification.c', 'agent/peer.c', 'agent/post.c', 'agent/region.c', 'agent/side.c',
  'agent/slots.c', 'agent/table.c', 'agent/target.c', 'agent/transfer.c',
)
