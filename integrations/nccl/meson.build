# The tests also compile these against the real nccl.h, which the unsupported functions ignore.
nccl_sources = files('arithmetic.c', 'calls.c', 'comm.c', 'create.c', 'driver.c', 'end.c',
  'error.c', 'memory.c', 'operations.c', 'optional.c', 'query.c', 'task.c')

# In Byway's own folder, where it cannot shadow the real one by accident. It is never unloaded,
# since its threads may outlive a communicator.
libnccl = shared_library('nccl', nccl_sources, 'unsupported.c', soversion: '2',
  dependencies: [byway_dep, dependency('threads'), cc.find_library('dl', required: false)],
  gnu_symbol_visibility: 'hidden', link_args: '-Wl,-z,nodelete',
  install: true, install_dir: helper_dir, install_rpath: '$ORIGIN/..')

librccl = shared_library('rccl', 'rccl.c', name_suffix: 'so.1', link_with: libnccl,
  install: true, install_dir: helper_dir, install_rpath: '$ORIGIN')
