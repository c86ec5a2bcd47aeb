with_verbs = find_program('with-verbs')
in_turn = find_program('in-turn').full_path()
rails = static_library('rails', 'flow.c', 'group.c', 'rails.c', dependencies: job_dep)
# A stand-in for a function of libibverbs finds the real one with RTLD_NEXT.
verbs_dep = declare_dependency(link_args: '-Wl,--push-state,--no-as-needed,-libverbs,--pop-state')
rails_dep = declare_dependency(dependencies: [job_dep, verbs_dep], link_with: rails)
with_a_gpu = [simulate.full_path(), simulate_build, '--gpus', 'nvidia:1', '--']
with_two_gpus = [simulate.full_path(), simulate_build, '--gpus', 'nvidia:2', '--']

# A sanitizer makes the emulated guest four times slower, so most of its tests are then `large`.
sanitized = get_option('b_sanitize') != 'none'
in_guest_suites = sanitized ? ['rdma', 'large'] : ['rdma']

foreach name : ['pairing', 'segments']
  test('rdma ' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep),
    suite: 'rdma')
endforeach

endpoint = executable('test_endpoint', 'test_endpoint.c', 'spy.c',
  dependencies: [rails_dep, dependency('libseccomp')])
failover = executable('test_failover', 'test_failover.c', 'spy.c', dependencies: rails_dep)
test('rdma endpoint', with_verbs, args: ['--guest', in_turn, endpoint, failover],
  suite: in_guest_suites, timeout: 900)
test('rdma endpoint, the long cases', with_verbs, args: ['--guest', failover, 'long'],
  suite: ['rdma', 'large'], timeout: 900)
if sanitized
  test('rdma endpoint, two cuts', with_verbs, args: ['--guest', failover, 'large_pieces*'],
    suite: 'rdma', timeout: 900)
endif

gpudirect = executable('test_gpudirect', 'test_gpudirect.c', 'spy.c', 'gpudirect_driver.c',
  dependencies: rails_dep)
no_copy = executable('test_collectives', 'test_collectives.c', 'spy.c', 'gpudirect_driver.c',
  dependencies: rails_dep, link_args: '-Wl,--wrap=memcpy')
foreach name, run : {'GPUDirect, simulated, the long cases': [gpudirect, 'long'],
                     'collectives copy nothing': [no_copy, '*']}
  test('rdma ' + name, with_verbs, args: ['--guest', with_two_gpus, run], suite: ['rdma', 'large'],
    depends: sim_targets, timeout: 900)
endforeach
test('rdma GPUDirect, simulated', with_verbs, suite: in_guest_suites, timeout: 900,
  args: ['--guest', with_two_gpus, in_turn, gpudirect, no_copy], depends: sim_targets)
test('rdma GPUDirect, a simulated host data path', with_verbs, suite: in_guest_suites, timeout: 900,
  args: ['--guest', simulate.full_path(), simulate_build, '--gpus', 'amd:1', '--fault', 'hdp:0-0',
    '--', gpudirect, 'hdp'], depends: sim_targets)

ports = executable('test_ports', 'test_ports.c', 'gpudirect_driver.c', dependencies: rails_dep,
  link_args: '-Wl,--wrap=realpath,--wrap=bw_wiring_to_nic')
test('rdma, many NICs', with_verbs, args: ['--guest', with_a_gpu, ports], suite: ['rdma', 'large'],
  env: ['SOFTROCE_VM_RAILS=17'], depends: sim_targets, timeout: 900)

direct_collectives = executable('collectives-direct', 'gpudirect_driver.c',
  objects: collectives.extract_all_objects(recursive: false), dependencies: [act_dep, verbs_dep])
direct_conformance = executable('conformance-direct', 'gpudirect_driver.c',
  objects: conformance.extract_all_objects(recursive: false), dependencies: [job_dep, verbs_dep])
test('conformance, simulated GPUDirect', with_verbs, suite: ['conformance', 'rdma', 'large'],
  args: ['--guest', with_a_gpu, direct_conformance, 'gpu', 'processes', '2', 'rdma'],
  env: ['BYWAY_PATHS=rdma', 'BWSIM_GPUDIRECT=dmabuf', 'NCCL_NET_GDR_LEVEL=SYS'],
  depends: sim_targets, timeout: 900)

# Name: the command, and whether it is in the default tests. The guest moves about 50 MB/s.
over_rdma = {
  'conformance, host, rdma': [[conformance, 'host', 'processes', '2', 'rdma'], false],
  'conformance, simulated nvidia, rdma':
    [[with_a_gpu, conformance, 'gpu', 'processes', '2', 'rdma'], false],
  'conformance, simulated nvidia, rdma, the short cases':
    [[with_a_gpu, conformance, 'gpu', 'processes', '2', 'rdma',
      '@(every_size|odd_*|many_*|*_window|ordered_*|kinds_*|*_and_plain_*)'], true],
  'collectives, simulated nvidia, rdma':
    [[with_a_gpu, collectives, 'gpu', 'processes', '3', 'rdma'], false],
  'collectives, simulated nvidia and host, rdma, the short cases':
    [[with_a_gpu, collectives, 'mixed', 'processes', '2', 'rdma', '@(every_collective|a_batch*)'],
     false],
}
foreach name, run : over_rdma
  test(name, with_verbs, args: run[0], env: ['BYWAY_PATHS=rdma'], depends: sim_targets,
    suite: [name.split(',')[0]] + (run[1] ? in_guest_suites : ['rdma', 'large']), timeout: 1800)
endforeach

# Name: the ranks, those on each host, how the NICs reach the GPUs, and the collectives' cases in
# the default tests. The guest's timing is so uneven that a probe may find `p2p` slower than
# `staged`, and a simulated GPU may not run for many seconds.
over_hosts = {
  '2 x 4': ['8', '4', 'dmabuf', ''],
  '4 x 2': ['8', '2', 'dmabuf', ''],
  'hosts of 3 and 2, without GPUDirect': ['5', '3', 'none', ''],
  'hosts of 2 and 1': ['3', '2', 'dmabuf', 'every_collective'],
}
foreach shape, run : over_hosts
  settings = ['TEST_HOST_SIZE=' + run[1], 'BWSIM_GPUDIRECT=' + run[2], 'NCCL_NET_GDR_LEVEL=SYS',
    'BYWAY_NICS=rxe0', 'BYWAY_PROBE=never', 'BYWAY_TIMEOUT_STALL=300s']
  foreach suite, program : {'collectives': direct_collectives, 'conformance': direct_conformance}
    name = '@0@, simulated nvidia, rdma, @1@'.format(suite, shape)
    arguments = ['--guest', simulate.full_path(), simulate_build, '--gpus', 'nvidia:' + run[0], '--',
      program, 'gpu', 'processes', run[0], 'p2p,rdma']
    test(name, with_verbs, args: arguments, depends: sim_targets, suite: [suite, 'rdma', 'large'],
      env: settings + ['SOFTROCE_VM_MEMORY=6144', 'SOFTROCE_VM_TIMEOUT=7000'], timeout: 7200)
    if suite == 'collectives' and run[3] != ''
      test(name + ', the short cases', with_verbs, args: [arguments, run[3]], env: settings,
        depends: sim_targets, suite: [suite] + in_guest_suites, timeout: 900)
    endif
  endforeach
endforeach
