jansson = dependency('jansson')
hwloc = dependency('hwloc', version: '>=2.1')
# A prefix such as conda's has GNU libiconv, whose header then hides libc's.
iconv = cc.find_library('iconv', required: false,
  dirs: hwloc.get_variable(pkgconfig: 'libdir', default_value: '/usr/lib'))
library_deps += [hwloc, iconv, dependency('expat'), jansson]
library_sources += files(
  'attribute.c', 'numa.c', 'cores.c', 'finding.c', 'machine.c', 'masks.c', 'pairs.c', 'tree.c', 'wiring.c',
  'files/hosts.c', 'files/hwloc.c', 'files/hwloc_links.c', 'files/kfd.c', 'files/nccl.c',
  'files/read.c', 'files/snapshot.c', 'files/xml.c',
  'live/discover.c', 'live/hints.c', 'live/hwloc.c', 'live/level_zero.c', 'live/nics.c',
  'live/nvml.c', 'live/pci_tree.c', 'live/pcie.c', 'live/runtime.c', 'live/xelink_ports.c')
