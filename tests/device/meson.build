device_test_deps = [application_dep, cmocka]
device_support = static_library('device-support', 'support.c', 'exporter.c',
  dependencies: device_test_deps)
device_tests = {}
foreach name : ['host', 'memory', 'streams', 'graphs', 'share', 'masks', 'simulator', 'hip']
  device_tests += {name: executable('test_' + name, 'test_@0@.c'.format(name),
    sim_machine, link_with: device_support, dependencies: device_test_deps)}
endforeach

test('device host', device_tests['host'], suite: 'device')

foreach vendor : vendors
  foreach name : ['memory', 'streams', 'graphs', 'share']
    test('device @0@, simulated @1@'.format(name, vendor), simulate,
      args: [simulate_build, '--gpus', vendor + ':1', '--', device_tests[name]],
      depends: sim_targets, suite: ['device', vendor], timeout: 300)
  endforeach
endforeach

foreach name, gpus : {'masks': 4, 'simulator': 10}
  test('device @0@, simulated nvidia'.format(name), simulate,
    args: [simulate_build, '--gpus', 'nvidia:@0@'.format(gpus), '--', device_tests[name]],
    depends: sim_targets, suite: ['device', 'nvidia'], timeout: 300)
endforeach

foreach rocm : ['5', '6', '7']
  test('HIP, simulated ROCm ' + rocm, simulate, depends: sim_targets, suite: ['device', 'amd'],
    args: [simulate_build, '--gpus', 'amd:2', '--rocm', rocm, '--', device_tests['hip']],
    timeout: 300)
endforeach
foreach name : ['memory', 'share']
  test('device @0@, simulated ROCm 5'.format(name), simulate, depends: sim_targets,
    args: [simulate_build, '--gpus', 'amd:1', '--rocm', '5', '--', device_tests[name]],
    suite: ['device', 'amd'], timeout: 300)
endforeach

# The same programs on a real driver keep the simulator honest. CUDA needs the address range that
# AddressSanitizer would otherwise protect.
foreach name : ['memory', 'streams', 'graphs', 'share']
  test('device @0@, real GPU'.format(name), device_tests[name],
    env: {'ASAN_OPTIONS': 'protect_shadow_gap=0'}, suite: 'gpu', timeout: 300)
endforeach

test('CUDA declarations', tools_python, env: tools_env, suite: 'device',
  args: [files('test_toolkit.py'), 'header', clang.full_path(), meson.project_source_root()])
test('PTX', tools_python, args: [files('test_toolkit.py'), 'ptx', kernels_ptx], env: tools_env,
  suite: 'device')

count_gpus = executable('count_gpus', 'count_gpus.c', dependencies: core_dep)
foreach name, arguments : {
  'HIP declarations': ['header', clang.full_path(), meson.project_source_root()],
  'HIP library': ['library', count_gpus],
  'AMD code objects': ['objects', meson.project_source_root(), amd_objects],
}
  test(name, tools_python, args: [files('test_rocm.py'), arguments], env: tools_env,
    suite: ['device', 'amd'], timeout: 120)
endforeach

test('simulate', tools_python, args: files('test_simulate.py'), env: tools_env,
  depends: [sim_targets, count_gpus], suite: 'device', timeout: 300)

test('Level Zero declarations', executable('level_zero_declarations', 'level_zero_declarations.c',
  c_args: level_zero_args, include_directories: includes, dependencies: cmocka),
  suite: ['device', 'intel'])
test('SPIR-V', tools_python, args: [files('test_spirv.py'), kernels_spirv],
  suite: ['device', 'intel'])
test('Intel driver, capturing', executable('test_intel_driver', 'test_intel_driver.c', sim_machine,
  link_with: device_support, dependencies: device_test_deps),
  env: {'ASAN_OPTIONS': 'detect_leaks=0:new_delete_type_mismatch=0'}, # the driver has both
  suite: ['device', 'intel'], timeout: 300)
if 'intel' in vendors
  test('Level Zero', simulate, depends: sim_targets, suite: ['device', 'intel'], timeout: 300,
    args: [simulate_build, '--gpus', 'intel:4', '--', executable('test_level_zero',
      'test_level_zero.c', sim_machine, link_with: device_support, dependencies: device_test_deps)])
  test('kinds of Intel GPU', tools_python, args: files('test_intel.py'), env: tools_env,
    depends: tools_targets, suite: ['device', 'intel'], timeout: 300)
endif
