# Only its header: load.c loads it.
library_deps += dependency('libibverbs', version: '>=1.14').partial_dependency(compile_args: true)
library_sources += files('load.c')
library_sources += files('acks.c', 'completions.c', 'connect.c', 'endpoint.c', 'failover.c',
                         'gpudirect.c', 'losses.c', 'pairing.c', 'port.c', 'rail.c', 'receive.c',
                         'region.c', 'revival.c', 'send.c', 'socket.c', 'tasks.c', 'verbs.c')
