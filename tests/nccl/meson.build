real_nccl = get_option('nccl')
if real_nccl == ''
  test('nccl', find_program('sh'), suite: 'nccl', args: ['-c',
    'echo "skipped: it needs the real nccl.h, which scripts/test --require nccl installs"; exit 77'])
  subdir_done()
endif

nccl_header_dep = declare_dependency(compile_args: ['-isystem', real_nccl / 'include'],
  include_directories: 'include')

# This builds only if each function is defined as the real header declares it.
static_library('nccl-declared', nccl_sources, c_args: '-DBW_NCCL_REAL_HEADER',
  dependencies: [nccl_header_dep, byway_dep])

# The tests' support has a copy of Byway in it, which the library must not see.
nccl_program_deps = [job_dep, reference_dep, nccl_header_dep]
nccl_program_dep = declare_dependency(dependencies: nccl_program_deps,
  link_args: '-Wl,--exclude-libs,ALL',
  link_with: [static_library('nccl-program', 'program.c', dependencies: nccl_program_deps), libnccl])

foreach name : ['communicators', 'endings', 'operations', 'optional']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: nccl_program_dep)
  test('nccl ' + name, simulate, args: [simulate_build, '--gpus', 'nvidia:3', '--', program],
    env: runtime_leaks, depends: [sim_targets, byway_probe], suite: 'nccl', timeout: 600)
  test('rccl ' + name, simulate, args: [simulate_build, '--gpus', 'amd:3', '--', program],
    env: runtime_leaks, depends: [sim_targets, byway_probe], timeout: 600,
    suite: name in ['operations', 'optional'] ? ['nccl', 'amd'] : ['amd', 'large'])
  test('nccl @0@, real GPU'.format(name), program, env: one_real_gpu + runtime_leaks, suite: 'gpu',
    timeout: 600, is_parallel: false)
endforeach

nccl_bound = executable('bound', 'bound.c', dependencies: nccl_header_dep,
  link_args: [real_nccl / 'lib/libnccl.so.2', '-Wl,--disable-new-dtags'],
  build_rpath: real_nccl / 'lib')
test('nccl library', tools_python, args: [files('test_library.py'), real_nccl], env: tools_env,
  depends: [tools_targets, libnccl, librccl, nccl_bound], suite: 'nccl', timeout: 300)

# Stand-ins for the RCCL of an installed ROCm and for that of a wheel, and a program linked to each.
rccl_programs = []
foreach kind, name : {'rocm': ['rccl.so', '1'], 'wheel': ['rccl', 'so']}
  stand_in = shared_library(name[0], 'rccl_stand_in.c', name_suffix: name[1])
  rccl_programs += executable('hip-' + kind, 'hip_program.c', link_with: [stand_in, sim_hip],
    dependencies: nccl_header_dep)
endforeach
test('rccl library', tools_python, args: files('test_rccl.py'), env: tools_env, timeout: 300,
  depends: [tools_targets, libnccl, librccl, rccl_programs], suite: ['nccl', 'amd'])
