library_deps += dependency('libsodium')

# The probe's helper is installed in a folder of Byway's own beside the library. The tools find it by
# a relative path, so that an installation can be moved.
helper_dir = get_option('libdir') / 'byway'
helper_from_bindir = helper_dir
foreach part : get_option('bindir').split('/')
  helper_from_bindir = '..' / helper_from_bindir
endforeach
library_sources += configure_file(output: 'layout.h',
  configuration: {'BW_HELPER_FROM_BINDIR': '"@0@"'.format(helper_from_bindir)})

library_sources += files(
  'connect.c', 'control.c', 'create.c', 'create_all.c', 'derive.c', 'destroy.c', 'exit.c',
  'failure.c', 'flood.c', 'hold.c', 'idle.c', 'links.c', 'live.c', 'method.c', 'pair.c', 'post.c',
  'progress.c', 'query.c', 'queue.c', 'quiet.c', 'route.c', 'schedule.c', 'wait.c', 'monitor/monitor.c',
  'reclaimer.c', 'monitor/step.c', 'bootstrap/acceptor.c', 'bootstrap/mux.c', 'mapped/arena.c',
  'bootstrap/peer_info.c', 'bootstrap/dial.c', 'bootstrap/listener.c', 'bootstrap/follower.c',
  'bootstrap/handshake.c', 'bootstrap/leader.c', 'bootstrap/id.c', 'bootstrap/interfaces.c',
  'bootstrap/listen.c', 'bootstrap/address_list.c', 'bootstrap/rendezvous.c', 'bootstrap/socket.c',
  'bootstrap/config.c', 'bootstrap/control_socket.c',
  'conn/conn.c', 'conn/device.c', 'conn/ll.c', 'conn/memory.c', 'conn/shape.c',
  'conn/slot_pool.c',
  'exec/cpu/messages.c',
  'exec/kernel/collectives.c', 'exec/kernel/messages.c', 'exec/kernel/pool.c', 'exec/kernel/quick.c',
  'exec/kernel/work.c',
  'exec/stream/collectives.c', 'exec/stream/in_place.c', 'exec/stream/messages.c',
  'mapped/lanes.c', 'mapped/mappings.c', 'mapped/registry.c',
  'monitor/transfers.c',
  'net/attach.c', 'net/choice.c', 'net/connector.c', 'net/direct.c', 'net/net.c', 'net/regions.c',
  'plan/bind.c',
  'probe/cache.c', 'probe/helper.c', 'probe/pattern.c', 'probe/probe.c', 'probe/rounds.c',
  'probe/serve.c',
  'proxy/collectives.c', 'proxy/messages.c', 'proxy/offer.c',
  'relay/capture.c', 'relay/clerk.c', 'relay/desk.c', 'relay/detours.c', 'relay/errands.c',
  'relay/graphs.c', 'relay/map.c', 'relay/order.c', 'relay/passage.c', 'relay/post.c',
  'relay/record.c', 'relay/run.c', 'relay/screen.c', 'relay/setup.c', 'relay/status.c',
  'relay/watch.c',
  'staged/staged.c',
)
