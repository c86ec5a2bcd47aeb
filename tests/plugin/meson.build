# Its thread-local is static for LeakSanitizer's sake, as the simulator's are.
test_plugin = shared_module('nccl-net-test', 'net.c', include_directories: includes,
  c_args: '-ftls-model=initial-exec',
  dependencies: [dependency('threads'), cc.find_library('dl', required: false)],
  gnu_symbol_visibility: 'hidden')
plugin_needs = [sim_targets, test_plugin, custom_target('default-plugin', input: test_plugin,
  output: 'libnccl-net.so', command: copy_command, build_by_default: true)]

plugin_path = environment()
plugin_path.prepend('LD_LIBRARY_PATH', meson.current_build_dir())
plugin_runs = {}
foreach name : ['choice', 'endpoint', 'faults', 'gpudirect']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep,
    c_args: ['-DTEST_PLUGIN_FILE="@0@"'.format(test_plugin.full_path()),
             '-DTEST_PLUGIN_SOURCES="@0@"'.format(meson.current_source_dir())])
  arguments = [simulate_build, '--gpus', 'nvidia:8', '--', program]
  plugin_runs += {name: arguments}
  test('plug-in ' + name, simulate, args: arguments, env: plugin_path, depends: plugin_needs,
    suite: 'plugin', timeout: 600)
  if name in ['faults', 'gpudirect']
    test('plug-in @0@, whole'.format(name), simulate, args: [arguments, 'whole'], env: plugin_path,
      depends: plugin_needs, suite: ['plugin', 'large'], timeout: 900)
  elif name == 'choice'
    test('plug-in choice, with verbs', with_verbs, args: [program, 'verbs'], depends: test_plugin,
      suite: ['plugin', 'rdma', 'large'], timeout: 900)
  endif
endforeach

# The library looks for its probe helper beside the suites' programs.
plugin_needs += [collectives_needs, conformance_needs]
over_plugin = ['NCCL_NET_PLUGIN=' + test_plugin.full_path(), 'NCCL_NET=test',
               'NCCL_NET_GDR_LEVEL=SYS']
expects_gpudirect = ['BWSIM_GPUDIRECT=plugin']

test('plug-in connecting', executable('test_connecting', '../transport/test_connecting.c',
  dependencies: job_dep), env: over_plugin + 'BYWAY_PATHS=rdma', depends: test_plugin,
  suite: 'plugin', timeout: 600)

# Name: the ranks, those on each host, and the suite whose short cases are in the default tests.
foreach shape, run : {
  '2 x 4': ['8', '4', ''],
  '4 x 2': ['8', '2', ''],
  'hosts of 3 and 2': ['5', '3', 'collectives'],
  'hosts of 2 and 1': ['3', '2', 'conformance'],
}
  foreach suite, rest : {
    'collectives': [collectives, 'every_collective'],
    'conformance': [conformance, every_peer],
  }
    name = '@0@, simulated nvidia, plug-in, @1@'.format(suite, shape)
    arguments = [simulate_build, '--gpus', 'nvidia:' + run[0], '--', rest[0], 'gpu', 'processes',
                 run[0], 'p2p,rdma']
    settings = over_plugin + expects_gpudirect + ['TEST_HOST_SIZE=' + run[1]]
    test(name, simulate, args: arguments, env: settings, depends: plugin_needs,
      suite: [suite, 'plugin', 'large'], timeout: 1800)
    if suite == run[2]
      test(name + ', the short cases', simulate, args: [arguments, rest[1]], env: settings,
        depends: plugin_needs, suite: [suite, 'plugin'], timeout: 600)
    endif
  endforeach
endforeach

# Every pair is remote. Name: the GPUs, the plug-in's settings, and the suite with its arguments.
foreach name, run : {
  'conformance, host': ['nvidia:1', [], [conformance, 'host', 'processes', '2']],
  'conformance, simulated nvidia': ['nvidia:2', expects_gpudirect,
    [conformance, 'gpu', 'processes', '2']],
  'conformance, simulated nvidia, version 6 without GPUDirect': ['nvidia:2',
    ['TEST_PLUGIN_VERSION=6', 'TEST_PLUGIN_FAULT=host-only'], [conformance, 'gpu', 'threads', '2']],
  'collectives, simulated amd and host': ['amd:2', [], [collectives, 'mixed', 'processes', '3']],
}
  test(name + ', plug-in', simulate, args: [simulate_build, '--gpus', run[0], '--', run[2], 'rdma'],
    env: over_plugin + run[1] + 'BYWAY_PATHS=rdma', depends: plugin_needs,
    suite: [name.split(',')[0], 'plugin', 'large'], timeout: 1800)
endforeach
