hold_probe = custom_target('hold-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)

foreach name : ['holding', 'releasing', 'order']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep)
  foreach vendor : vendors
    if name != 'order' or vendor != 'intel'
      test('@0@, @1@'.format(name, vendor), simulate, timeout: 600,
        args: [simulate_build, '--gpus', vendor + ':2', '--', program],
        depends: [sim_targets, hold_probe],
        suite: ['hold'] + (name == 'releasing' ? variant_suites[vendor] : [vendor]))
    endif
  endforeach
  # A real driver may give two threads' streams one hardware queue, which a slow stream then blocks.
  test(name + ', real GPU', program, args: name == 'order' ? ['threads'] : [], env: one_real_gpu,
    suite: 'gpu', timeout: 600, is_parallel: false)
endforeach
