transport_probe = custom_target('transport-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)

foreach name : ['arguments', 'endings', 'independence', 'limits', 'one_thread', 'reclaim']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep)
  foreach vendor : vendors
    test('transport @0@, @1@'.format(name, vendor), simulate, timeout: 600,
      args: [simulate_build, '--gpus', vendor + ':2', '--', program],
      depends: [sim_targets, transport_probe],
      suite: ['transport'] + (name in ['arguments', 'one_thread'] ? [vendor] : variant_suites[vendor]))
  endforeach
  if name in ['independence', 'one_thread', 'reclaim']
    test('transport @0@, real GPU'.format(name), program, env: one_real_gpu, suite: 'gpu',
      timeout: 600, is_parallel: false)
  endif
endforeach

foreach name : ['busy_pairs', 'connecting', 'derive', 'healthy', 'many_groups', 'recover', 'remote',
                'stderr', 'stores', 'stripes']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep)
  test('transport ' + name, simulate, args: [simulate_build, '--gpus', 'nvidia:2', '--', program],
    depends: [sim_targets, transport_probe], suite: 'transport', timeout: 600)
  if name == 'recover'
    test('transport recover, every partition', simulate, depends: [sim_targets, transport_probe],
      args: [simulate_build, '--gpus', 'nvidia:2', '--', program, '100'],
      suite: ['transport', 'large'], timeout: 600)
  endif
endforeach
if 'intel' in vendors
  test('transport contexts', simulate, depends: [sim_targets, transport_probe], timeout: 600,
    args: [simulate_build, '--gpus', 'nvidia:1,intel:2', '--',
      executable('test_contexts', 'test_contexts.c', dependencies: job_dep)],
    suite: ['transport', 'intel'])
endif

test('transport idle_runtimes', executable('test_idle_runtimes', 'test_idle_runtimes.c',
  dependencies: job_dep), env: runtime_leaks, suite: 'transport', timeout: 600)

test('transport mux', executable('test_mux', 'test_mux.c', dependencies: job_dep,
  link_args: '-Wl,--wrap=calloc'), suite: 'transport')

test('transport control', executable('test_control', 'test_control.c', dependencies: job_dep,
  link_args: '-Wl,--wrap=sendmsg'), suite: 'transport', timeout: 600)

# A sanitizer's own memory would be counted.
if get_option('b_sanitize') == 'none'
  scale = executable('test_scale', 'test_scale.c', dependencies: job_dep)
  foreach ranks, suite : {'256': 'transport', '1024': 'large'}
    test('transport scale, @0@ ranks'.format(ranks), scale, args: ranks, suite: suite, timeout: 1800,
      env: ['BYWAY_PATHS=tcp', 'BYWAY_IFNAME=lo', 'BYWAY_TIMEOUT_CONNECT=1000', 'BYWAY_TIMEOUT_PEER=1000'],
      is_parallel: suite != 'large')
  endforeach
endif

test('transport regroup_apart', executable('test_regroup_apart', 'test_regroup_apart.c',
  dependencies: job_dep), suite: 'transport', timeout: 600)

foreach name : ['outages', 'resumable']
  test('transport ' + name, executable('test_' + name, 'test_@0@.c'.format(name),
    dependencies: job_dep), suite: 'transport', timeout: 600)
endforeach

test('transport damage', simulate, depends: [sim_targets, transport_probe], timeout: 600,
  args: [simulate_build, '--gpus', 'nvidia:1', '--',
    executable('test_damage', 'test_damage.c', dependencies: job_dep, link_args: '-Wl,--wrap=sendmsg')],
  suite: 'transport')

test('rendezvous', tools_python, args: files('test_rendezvous.py'), env: tools_env,
  depends: tools_targets, suite: 'transport', timeout: 600)

test('launchers', tools_python, args: files('test_launchers.py'), env: tools_env,
  depends: tools_targets, suite: 'transport', timeout: 600)
