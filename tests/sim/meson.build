# Stand-ins for the vendors' libraries. scripts/simulate puts this build folder on LD_LIBRARY_PATH.
sim_machine = files('machine.c')

# What every simulated runtime links a private copy of. Thread-locals are static because
# LeakSanitizer can misread the dynamic ones of a loaded library.
sim_c_args = ['-ftls-model=initial-exec', '-fno-strict-aliasing']
sim_core = static_library('sim-core',
  sim_machine, files('../../base/deadline.c'),
  files('core/blocks.c', 'core/capture.c', 'core/context.c', 'core/copies.c', 'core/engine.c',
    'core/events.c', 'core/fibre.c', 'core/graphs.c', 'core/kernels.c', 'core/link.c',
    'core/memory.c', 'core/physical.c', 'core/regions.c', 'core/streams.c'),
  c_args: sim_c_args, include_directories: [includes, include_directories('core/host')],
  gnu_symbol_visibility: 'hidden', pic: true)
sim_core_dep = declare_dependency(link_with: sim_core, compile_args: sim_c_args,
  link_args: ['-Wl,-z,nodelete', '-Wl,-Bsymbolic'], include_directories: includes,
  dependencies: [dependency('threads'), cc.find_library('m', required: false)])

sim_cuda = shared_library('cuda',
  files('cuda/contexts.c', 'cuda/copies.c', 'cuda/devices.c', 'cuda/graphs.c', 'cuda/mask.c',
    'cuda/memory.c', 'cuda/modules.c', 'cuda/pointers.c', 'cuda/streams.c', 'cuda/virtual.c'),
  dependencies: sim_core_dep, gnu_symbol_visibility: 'hidden', soversion: '1')
sim_nvml = shared_library('nvidia-ml', sim_machine, 'nvml/nvml.c',
  include_directories: includes, dependencies: dependency('threads'),
  gnu_symbol_visibility: 'hidden', soversion: '1')

# It has the newest name, so that it is found before any real one; --rocm chooses its rules.
rocm_include = ['-isystem', '/opt/rocm/include', '-D__HIP_PLATFORM_AMD__']
has_hip_headers = cc.has_header('hip/hip_runtime_api.h', args: rocm_include)
sim_hip = shared_library('amdhip64',
  files('hip/devices.c', 'hip/graphs.c', 'hip/mask.c', 'hip/memory.c', 'hip/modules.c',
    'hip/registered.c', 'hip/streams.c', 'hip/virtual.c'),
  c_args: has_hip_headers ? [rocm_include, '-DBW_SIM_HIP_HEADERS', '-Wno-enum-conversion'] : [],
  dependencies: sim_core_dep, gnu_symbol_visibility: 'hidden', soversion: '7')

shared_library('hip-as-cuda', 'hip_as_cuda.c', link_with: sim_hip, include_directories: includes)

sim_supervise = executable('supervise', 'supervise.c', 'hip/kfd.c', sim_machine,
  include_directories: includes, dependencies: dependency('threads'))
subdir('level_zero')

# For a test: test(..., simulate, args: [simulate_build, '--gpus', 'nvidia:2', '--', program],
#                  depends: sim_targets)
simulate = find_program(meson.project_source_root() / 'scripts/simulate')
simulate_build = ['--build', meson.project_build_root()]
sim_targets = [sim_cuda, sim_nvml, sim_hip, sim_level_zero, sim_supervise]

# For tests that act as an application; see tests/application/application.h.
application_dep = declare_dependency(dependencies: core_dep,
  link_with: static_library('application', dependencies: core_dep, sources: [
    'cuda_extra.c', '../application/application.c', '../application/counts.c',
    '../application/cuda.c', '../application/hip.c', '../application/level_zero.c',
  ]))
