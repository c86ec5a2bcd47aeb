relay_probe = custom_target('relay-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)

foreach name : ['endings', 'posting']
  program = executable('test_relay_' + name, 'test_@0@.c'.format(name), dependencies: job_dep)
  foreach vendor : vendors
    test('relay @0@, @1@'.format(name, vendor), simulate, timeout: 600,
      args: [simulate_build, '--gpus', vendor + ':2', '--', program],
      depends: [sim_targets, relay_probe], suite: ['collectives'] + variant_suites[vendor])
  endforeach
  test('relay @0@, real GPU'.format(name), program, env: one_real_gpu, suite: 'gpu',
    timeout: 600, is_parallel: false)
endforeach
