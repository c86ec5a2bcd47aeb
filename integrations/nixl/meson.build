nixl_plugin = []
if get_option('nixl') == ''
  subdir_done()
endif

# An installation of NIXL, or a checkout.
nixl_args = []
foreach folder : ['include', 'include/utils', 'src/api/cpp', 'src/utils', 'src/core/telemetry']
  nixl_args += '-isystem' + get_option('nixl') / folder
endforeach
add_languages('cpp', native: false)
assert(meson.get_compiler('cpp').has_header('backend/backend_plugin.h', args: nixl_args),
  '-Dnixl must be the absolute path of a checkout of NIXL, or of an installation with its headers')

# A symbolic link in NIXL's own folder of plug-ins changes $ORIGIN, hence the second place. In NIXL's
# wheel, that folder is two levels below site-packages.
nixl_plugin = shared_module('plugin_BYWAY', 'agent.cpp', 'connection.cpp', 'engine.cpp',
  'request.cpp', cpp_args: nixl_args, include_directories: 'shim',
  override_options: 'cpp_std=c++20', dependencies: [byway_dep, dependency('threads')],
  gnu_symbol_visibility: 'inlineshidden', link_args: ['-Wl,-z,nodelete', '-Wl,--no-undefined'],
  install: true, install_dir: helper_dir / 'nixl',
  install_rpath: '$ORIGIN/../..:' + (for_pip ? '$ORIGIN/../../byway/lib' : get_option('prefix') / lib_dir))
