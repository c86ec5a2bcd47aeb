foreach name : ['decision', 'matcher', 'sysfs', 'values']
  test('topology-' + name, executable(name, name + '.c', dependencies: [core_dep, cmocka]),
    suite: 'topology')
endforeach

test('topology-wiring', simulate,
  args: [simulate_build, '--gpus', 'nvidia:4', '--link', 'nvswitch', '--',
    executable('wiring', 'wiring.c', sim_machine, dependencies: [core_dep, cmocka])],
  depends: sim_targets, suite: 'topology')

test('topology-api', simulate,
  args: [simulate_build, '--gpus', 'nvidia:3', '--link', 'nvlink', '--fault', 'drop:0-2', '--',
    executable('public-api', 'public_api.c', include_directories: includes,
      dependencies: [byway_dep, cmocka])],
  depends: sim_targets, suite: 'topology', timeout: 120)

foreach vendor, header : {'NVML': 'nvml.h', 'LEVEL_ZERO': 'level_zero/ze_api.h'}
  toolkit = ['-isystem', '/usr/local/cuda/include']
  name = vendor.to_lower().replace('_', '-') + '-declarations'
  chosen = cc.has_header(header, args: toolkit) ? '-DCHECK_' + vendor : '-DHEADER="@0@"'.format(header)
  test(name,
    executable(name, 'declarations.c', c_args: [toolkit, chosen], include_directories: includes,
      dependencies: cmocka),
    suite: 'topology')
endforeach

# A copy, since Meson puts a library that a test depends on in the path of all that the test runs.
level_zero_stand_in = custom_target(output: 'libze_loader.so.1', command: ['cp', '@INPUT@', '@OUTPUT@'],
  input: shared_module('level-zero', 'level_zero_stand_in.c', include_directories: includes),
  build_by_default: true)
recent_level_zero = custom_target(output: 'recent-loader', command: ['cp', '@INPUT@', '@OUTPUT@'],
  input: shared_module('level-zero-recent', 'level_zero_stand_in.c', c_args: '-DHAS_ZES_INIT',
    include_directories: includes),
  build_by_default: true)

test('topology-bystanders', executable('bystanders', 'bystanders.c', dependencies: [core_dep, cmocka]),
  env: {'LD_LIBRARY_PATH': meson.current_build_dir()}, depends: level_zero_stand_in, suite: 'topology')

# A made-up machine for hwloc keeps this one's own GPUs out of the simulated lists.
topology_env = environment({
  'BWSIM_BUILD': meson.project_build_root(),
  'HWLOC_SYNTHETIC': 'pu:1',
  'LEVEL_ZERO_STAND_IN': meson.current_build_dir(),
  'LEVEL_ZERO_RECENT': recent_level_zero.full_path(),
  'PYTHONDONTWRITEBYTECODE': '1',
  'XDG_CONFIG_HOME': meson.current_build_dir(),
})
topology_env.set('PYTHONPATH', meson.current_source_dir(), meson.project_source_root() / 'tests/tools')
topology_env.prepend('PATH', meson.project_build_root() / 'tools', meson.project_source_root() / 'scripts')

foreach name, file : {
  'topology-files': 'test_files.py',
  'topology-live': 'test_live.py',
  'topology-live-amd': 'test_live_amd.py',
  'topology-masks': 'test_masks.py',
  'topology-real-machines': 'test_real_machines.py',
  'policy-file': 'test_policy_file.py',
  'nccl-settings': 'test_nccl_settings.py',
  'topo-show': 'test_views.py',
  'masks-name-the-right-devices': '../field/masks_name_the_right_devices.py',
  'partitions-are-distinct-gpus': '../field/partitions_are_distinct_gpus.py',
}
  test(name, find_program('python3'), args: files(file), env: topology_env,
    depends: [topo_show, byway_run, byway_perf, level_zero_stand_in, recent_level_zero, sim_targets],
    suite: file.startswith('../field') ? 'field' : 'topology', timeout: 300)
endforeach
