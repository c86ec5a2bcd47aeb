project('byway',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized',
                    'pkgconfig.relocatable=true'])

subdir('packaging/needs')

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DBW_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
                             '-Wno-format-truncation', '-Wno-missing-field-initializers'),
  language: 'c')
if get_option('b_sanitize') == 'thread' # it ignores fences, which here order other processes' work
  add_project_arguments(cc.get_supported_arguments('-Wno-tsan'), language: 'c')
endif

# The header has the version too, so that it can be used straight from a checkout.
header_version = []
foreach line : import('fs').read('include/byway/common.h').split('\n')
  if line.startswith('#define BYWAY_VERSION_')
    header_version += line.split()[2]
  endif
endforeach
assert('.'.join(header_version) == meson.project_version(),
  'the version in include/byway/common.h differs from that in meson.build')

# Under pip, the Python package's folder is the prefix.
for_pip = get_option('python_package')
package_dir = ''
if for_pip
  python = import('python').find_installation(pure: false)
  package_dir = python.get_install_dir() / 'byway'
endif
bin_dir = package_dir / get_option('bindir')
lib_dir = package_dir / get_option('libdir')

public_includes = include_directories('include')
includes = [public_includes, include_directories('.')]

# Each folder adds its own sources and dependencies, and includes only from those before it.
library_sources = []
library_deps = [dependency('threads'), cc.find_library('dl', required: false),
                cc.find_library('m', required: false)]
subdir('base')
subdir('config')
subdir('device')
subdir('topology')
subdir('policy')
subdir('transport')
subdir('transport/link/tcp')
subdir('transport/link/rdma')
subdir('transport/link/plugin')
subdir('transport/survey')
subdir('collectives')

# The tools and unit tests link this archive, to reach what the shared library hides.
core = static_library('byway-core', library_sources,
  include_directories: includes, dependencies: library_deps,
  gnu_symbol_visibility: 'hidden', pic: true)
core_dep = declare_dependency(link_with: core, include_directories: includes,
  dependencies: library_deps)

libbyway = shared_library('byway',
  link_whole: core, dependencies: library_deps, soversion: '0',
  kwargs: for_pip ? {} : {'version': meson.project_version()}, # a wheel holds no symbolic links
  # An id's thread can outlast every handle, so the library is never unloaded.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'abi/byway.map',
              '-Wl,-z,nodelete'],
  link_depends: 'abi/byway.map', install: true, install_dir: lib_dir)
byway_dep = declare_dependency(link_with: libbyway, include_directories: public_includes)
meson.override_dependency('byway', byway_dep)

install_subdir('include/byway', install_dir: package_dir / get_option('includedir'))

subdir('tools')
subdir('integrations/nccl')
subdir('integrations/nixl')
if for_pip
  subdir('packaging/python')
  subdir_done()
endif

import('pkgconfig').generate(name: 'byway', libraries: ['-L${libdir}', '-lbyway'],
  description: 'Moves GPU buffers between ranks over a proved path')
subdir('packaging')
subdir('examples')
if get_option('tests') and not meson.is_subproject()
  subdir('tests')
endif
if get_option('bench')
  subdir('bench')
endif
