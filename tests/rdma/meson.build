with_verbs = find_program('with-verbs')
in_turn = find_program('in-turn').full_path()
rails_dep = declare_dependency(dependencies: job_dep,
  link_with: static_library('rails', 'flow.c', 'group.c', 'rails.c', dependencies: job_dep))
with_a_gpu = [simulate.full_path(), simulate_build, '--gpus', 'nvidia:1', '--']

# A sanitizer makes the emulated guest four times slower, so most of its tests are then `large`.
sanitized = get_option('b_sanitize') != 'none'
in_guest_suites = sanitized ? ['rdma', 'large'] : ['rdma']

foreach name : ['pairing', 'segments']
  test('rdma ' + name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: job_dep),
    suite: 'rdma')
endforeach

endpoint = executable('test_endpoint', 'test_endpoint.c', 'spy.c',
  dependencies: [rails_dep, dependency('libseccomp')])
test('rdma endpoint', with_verbs, args: ['--guest', endpoint], suite: in_guest_suites, timeout: 900)
if sanitized
  test('rdma endpoint, two cuts', with_verbs, args: ['--guest', endpoint, 'large_pieces*'],
    suite: 'rdma', timeout: 900)
endif

gpudirect = executable('test_gpudirect', 'test_gpudirect.c', 'spy.c', 'gpudirect_driver.c',
  dependencies: rails_dep)
test('rdma GPUDirect, simulated', with_verbs, suite: in_guest_suites, timeout: 900,
  args: ['--guest', simulate.full_path(), simulate_build, '--gpus', 'nvidia:2', '--', gpudirect], depends: sim_targets)
test('rdma GPUDirect, a simulated host data path', with_verbs, suite: in_guest_suites, timeout: 900,
  args: ['--guest', simulate.full_path(), simulate_build, '--gpus', 'amd:1', '--fault', 'hdp:0-0',
    '--', gpudirect, 'hdp'], depends: sim_targets)

direct_conformance = executable('conformance-direct', 'gpudirect_driver.c',
  objects: conformance.extract_all_objects(recursive: false), dependencies: job_dep)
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
     true],
}
foreach name, run : over_rdma
  test(name, with_verbs, args: run[0], env: ['BYWAY_PATHS=rdma'], depends: sim_targets,
    suite: [name.split(',')[0]] + (run[1] ? in_guest_suites : ['rdma', 'large']), timeout: 1800)
endforeach
