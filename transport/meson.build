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
  'bootstrap/acceptor.c', 'bootstrap/card.c', 'bootstrap/dial.c', 'bootstrap/door.c', 'bootstrap/guest.c',
  'bootstrap/handshake.c', 'bootstrap/host.c', 'bootstrap/id.c', 'bootstrap/interfaces.c',
  'bootstrap/listeners.c', 'bootstrap/mux.c', 'bootstrap/place.c', 'bootstrap/rendezvous.c',
  'bootstrap/socket.c', 'bootstrap/venue.c', 'bootstrap/wire.c',
  'net/attach.c', 'net/choice.c', 'net/dialler.c', 'net/direct.c', 'net/flow.c', 'net/net.c',
  'net/regions.c',
  'create_all.c', 'derive.c', 'flood.c', 'links.c', 'pair.c',
  'probe/cache.c', 'probe/helper.c', 'probe/pattern.c', 'probe/probe.c', 'probe/rounds.c',
  'probe/serve.c',
  'staged/cpu.c', 'staged/memory.c', 'staged/methods.c', 'staged/staged.c',
  'mapped/arena.c', 'mapped/fused.c', 'mapped/in_place.c', 'mapped/lanes.c', 'mapped/mapped.c',
  'mapped/mappings.c', 'mapped/registry.c',
  'relay/brief.c', 'relay/capture.c', 'relay/clerk.c', 'relay/desk.c', 'relay/detours.c', 'relay/errands.c',
  'relay/freight.c', 'relay/fused.c', 'relay/graphs.c', 'relay/layout.c', 'relay/map.c',
  'relay/order.c', 'relay/passage.c', 'relay/pipe.c', 'relay/post.c', 'relay/record.c', 'relay/run.c', 'relay/screen.c',
  'relay/setup.c', 'relay/status.c', 'relay/watch.c',
  'connect.c', 'control.c', 'create.c', 'destroy.c', 'exit.c', 'failure.c', 'hold.c',
  'idle.c', 'monitor/transfers.c', 'live.c', 'method.c', 'post.c',
  'progress.c', 'query.c', 'queue.c', 'quiet.c', 'reclaimer.c', 'schedule.c',
  'wait.c', 'watch.c', 'watchdog.c',
)
