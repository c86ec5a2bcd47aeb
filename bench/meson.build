# Only UCX's headers are needed: the library is loaded at run time, from where pkg-config found it
# unless LD_LIBRARY_PATH has another.
ucx = dependency('ucx', include_type: 'system')
ucx_folder = ucx.get_variable('libdir')

kernels = {}
foreach name, folder : {'meet': 'contenders', 'sum': 'contenders', 'll': 'nccl'}
  ptx = custom_target(name + '.ptx',
    input: folder / name + '.cl', output: name + '.ptx', depfile: name + '.ptx.d',
    command: [ptx_command, '-I', meson.project_source_root()])
  kernels += {name: custom_target(name + '-ptx.c', input: ptx, output: name + '-ptx.c',
    command: [embed, 'bw_@0@_ptx'.format(name), '@INPUT@', '@OUTPUT@'])}
endforeach

worker = static_library('byway-bench-worker',
  'board.c', 'measure.c', 'rows.c', 'worker.c', 'contenders/copy.c', 'contenders/floor.c',
  'contenders/hop.c', 'contenders/meet.c', 'contenders/perftest.c', 'contenders/pipeline.c',
  'contenders/sockets.c', 'contenders/sum.c', 'contenders/ucx.c', kernels['meet'],
  kernels['sum'],
  dependencies: [measure_dep, ucx.partial_dependency(compile_args: true, includes: true)])

bench_targets = []
bench_targets += executable('byway-bench', 'launch.c', 'main.c', 'report.c', 'verdict.c',
  c_args: '-DBW_BENCH_MPI=@0@'.format(mpi.found().to_int()),
  link_with: worker, dependencies: [measure_dep, dependency('jansson')], build_rpath: ucx_folder)

bench_targets += executable('byway-bench-setup', 'setup.c', dependencies: core_dep)

bench_nccl = executable('byway-bench-nccl', 'nccl/api.c', 'nccl/main.c', 'nccl/work.c',
  kernels['ll'], dependencies: core_dep)

# A network plug-in that copies within one GPU, and the benchmark that runs over it.
bench_plugin = [
  shared_module('nccl-net-copy', 'plugin/net.c', include_directories: includes,
    dependencies: [dependency('threads'), cc.find_library('dl', required: false)],
    gnu_symbol_visibility: 'hidden'),
  executable('byway-bench-plugin', 'nccl/api.c', 'plugin/cores.c', 'plugin/main.c',
    'plugin/ping.c', dependencies: core_dep),
]

if mpi.found()
  bench_targets += executable('byway-bench-mpi', 'mpi.c',
    link_with: worker, dependencies: [measure_dep, mpi], build_rpath: ucx_folder)
endif

# The library looks for its probe helper beside the program that it is linked into.
bench_targets += custom_target('bench-probe', input: byway_probe, output: 'byway-probe',
  command: ['cp', '@INPUT@', '@OUTPUT@'], build_by_default: true)

if get_option('tests')
  executable('byway-bench-prediction', 'prediction.c', dependencies: real_runs_dep)
  test('bench', tools_python, args: files('../tests/tools/test_bench.py'), env: tools_env,
    depends: [tools_targets, bench_targets], suite: 'tools', timeout: 300)
  test('bench beside NCCL', tools_python, args: files('../tests/tools/test_bench_nccl.py'),
    env: tools_env, depends: [tools_targets, bench_nccl, libnccl], suite: 'tools', timeout: 300)
  test('bench over a plug-in', tools_python, args: files('../tests/plugin/test_bench.py'),
    env: tools_env, depends: [tools_targets, bench_plugin], suite: 'plugin', timeout: 300)
endif
