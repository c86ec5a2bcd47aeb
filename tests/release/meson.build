first_sizes = custom_target(output: 'first_sizes.h', capture: true,
  command: [files('../../scripts/abi'), '--first-sizes'],
  depend_files: ['../../abi/byway-0.1.abi', '../../abi/byway-0.2.abi'])
test('struct-sizes',
  executable('test_struct_sizes', 'test_struct_sizes.c', first_sizes,
    dependencies: [byway_dep, cmocka]),
  args: files('../formats/snapshot-1.json'), env: {'BYWAY_IFNAME': 'lo'}, suite: 'release',
  timeout: 120)
test('null-arguments',
  executable('test_null_arguments', 'test_null_arguments.c', dependencies: [byway_dep, cmocka]),
  args: files('../formats/snapshot-1.json'), env: {'BYWAY_IFNAME': 'lo'}, suite: 'release',
  timeout: 120)

foreach name, needs : {
  'abi-check': [],
  'formats': topo_show,
  'headers': [],
  'include-order': [],
  'install': [tools_targets, topo_show, libnccl, packaged],
}
  test(name, tools_python, args: files('test_@0@.py'.format(name.underscorify())), env: tools_env,
    depends: needs, suite: 'release', timeout: 300)
endforeach

foreach name, case : {'subproject': 'Subproject', 'dist': 'Archive', 'pip': 'Pip'}
  test(name, tools_python, args: [files('test_elsewhere.py'), case], env: tools_env,
    depends: sim_targets, suite: ['release', 'large'], timeout: 1800)
endforeach
