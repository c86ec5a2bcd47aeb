python.install_sources('byway/__init__.py', 'byway/__main__.py', 'byway/_tools.py',
  'byway/py.typed', subdir: 'byway')

configure_file(input: 'byway.pc.in', output: 'byway.pc', install_dir: lib_dir / 'pkgconfig',
  configuration: {'VERSION': meson.project_version()})
configure_file(input: 'libbyway.ld', output: 'libbyway.so', copy: true, install_dir: lib_dir)
