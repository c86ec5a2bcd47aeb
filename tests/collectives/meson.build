reference_dep = declare_dependency(dependencies: core_dep,
  link_with: static_library('reference', 'reference.c', 'trial.c', dependencies: core_dep))

test('combine', executable('test_combine', 'test_combine.c', dependencies: [reference_dep, cmocka]),
  suite: 'collectives', timeout: 300)

# The model defines the map, so the transport's is not linked.
test('plans', executable('test_plans', 'test_plans.c', 'model.c',
  dependencies: [reference_dep, cmocka]), suite: 'collectives', timeout: 300)

act_dep = declare_dependency(dependencies: [job_dep, reference_dep],
  link_with: static_library('act', 'act.c', dependencies: [job_dep, reference_dep]))

collectives = executable('collectives', 'main.c', 'order.c', 'results.c', dependencies: act_dep)
collectives_needs = [sim_targets, custom_target('collectives-probe', input: byway_probe,
  output: 'byway-probe', command: copy_command, build_by_default: true)]

foreach name, run : {
  'processes': [[], ['processes', '1,2,3,4,5,6,7,8,9', 'staged']],
  'threads': [[], ['threads', '2,3', 'staged']],
  'averages of 18': [[], ['processes', '18', 'staged', 'averages_*']],
  'tcp': [['BYWAY_PATHS=tcp'], ['processes', '2,3,9', 'tcp']],
  'hosts of 2': [['TEST_HOST_SIZE=2'], ['processes', '4,5', 'staged,tcp']],
  'hosts of 4': [['TEST_HOST_SIZE=4'], ['processes', '7', 'staged,tcp']],
}
  test('collectives, host, ' + name, collectives, env: run[0], args: ['host', run[1]],
    suite: 'collectives', timeout: 600)
endforeach

# Name: the simulated GPUs, their faults, the environment, and the suite's arguments, in which the
# ranks are those of the default tests. The suite `large` has every number up to 9.
brief = '@(every_collective|the_same_*|a_batch_*)'
demoted = ['--fault', 'no-peer:0-1']
collectives_runs = {
  'ipc, processes': [1, [], [], ['gpu', 'processes', '2', 'ipc']],
  'ipc, threads': [1, [], [], ['gpu', 'threads', '1,2', 'ipc']],
  'ipc, more threads': [1, [], [], ['gpu', 'threads', '3,4', 'ipc', brief]],
  'ipc, averages of 3': [1, [], [], ['gpu', 'threads', '3', 'ipc', '@(averages_*|short_*)']],
  'staged': [1, [], ['BYWAY_PATHS=staged'], ['gpu', 'processes', '3', 'staged']],
  'staged, threads': [1, [], ['BYWAY_PATHS=staged'], ['gpu', 'threads', '3', 'staged', brief]],
  'staged, a GPU each': [9, [], ['BYWAY_PATHS=staged'], ['gpu', 'processes', '4,8', 'staged', brief]],
  'tcp': [1, [], ['BYWAY_PATHS=tcp'], ['gpu', 'processes', '2', 'tcp']],
  'p2p': [9, [], [], ['gpu', 'processes', '3', 'p2p']],
  'p2p, more ranks': [9, [], [], ['gpu', 'processes', '8,9', 'p2p', brief]],
  'p2p, averages round a ring': [9, [], [], ['gpu', 'processes', '9', 'p2p', 'averages_of_*']],
  'p2p, long and registered': [9, [], [], ['gpu', 'processes', '2', 'p2p', 'long_*']],
  'p2p, one queue': [9, [], one_queue, ['gpu', 'processes', '2', 'p2p', brief]],
  'a demoted pair': [9, demoted, [], ['gpu', 'processes', '4', 'p2p,staged']],
  'a demoted pair of three': [9, demoted, [], ['gpu', 'processes', '3', 'p2p,staged', brief]],
  'averages without kernels': [9, ['--fault', 'no-kernels:1-1'], [],
    ['gpu', 'processes', '3,9', 'p2p,staged', 'averages_of_*']],
  'ranks without a GPU': [9, [], [], ['mixed', 'processes', '3', 'p2p,staged']],
  'ipc and tcp': [1, [], ['BYWAY_POLICY=' + rank_2_on_tcp],
    ['gpu', 'threads', '3', 'ipc,tcp', brief]],
  'hosts of 2': [9, [], ['TEST_HOST_SIZE=2'], ['gpu', 'processes', '4', 'p2p,tcp']],
}
for_every_vendor = ['ipc, processes', 'p2p']
foreach name, run : collectives_runs
  foreach vendor : vendors
    gpus = [simulate_build, '--gpus', '@0@:@1@'.format(vendor, run[0]), run[1], '--', collectives]
    test('collectives, simulated @0@, @1@'.format(vendor, name), simulate, env: run[2],
      args: [gpus, run[3]], depends: collectives_needs, timeout: 600,
      suite: ['collectives'] +
        (name in for_every_vendor ? [vendor] : variant_suites[vendor] + 'variation'))
    if vendor == vendors[0] and run[3].length() == 4
      test('collectives, simulated @0@, @1@, up to 9 ranks'.format(vendor, name), simulate,
        args: [gpus, run[3][0], run[3][1], '3,4,5,6,7,8,9', run[3][3]],
        env: run[2] + 'CUDA_DEVICE_MAX_CONNECTIONS=32', # threads on one GPU need a queue each
        depends: collectives_needs, suite: ['large', vendor], timeout: 1800)
    endif
  endforeach
  if run[0] == 1
    queues = run[3][1] == 'threads' ? ['CUDA_DEVICE_MAX_CONNECTIONS=32'] : []
    test('collectives, real GPU, ' + name, collectives, args: run[3],
      env: run[2] + one_real_gpu + queues, suite: 'gpu', timeout: 600, is_parallel: false)
  endif
endforeach

test('collectives, real GPU, long and registered', collectives, suite: 'gpu', timeout: 600,
  args: ['gpu', 'threads', '2,3,4', 'ipc', 'long_*'], is_parallel: false,
  env: one_real_gpu + 'CUDA_DEVICE_MAX_CONNECTIONS=32')

# The simulator refuses a fused kernel on these GPUs, so their CPUs must lead.
if 'gfx908' in amd_targets
  test('collectives, simulated amd, p2p with a host data path', simulate,
    depends: collectives_needs,
    args: [simulate_build, '--gpus', 'amd:2', '--fault', 'hdp:0-0', '--fault', 'hdp:1-1', '--',
      collectives, 'gpu', 'processes', '2', 'p2p'], suite: ['collectives', 'amd'], timeout: 600)
endif

test('collectives past 4 GiB, host', collectives, suite: 'large', timeout: 900, is_parallel: false,
  args: ['host', 'processes', '2', 'staged', 'past_4_gib'])
foreach way : ['processes', 'threads']
  test('collectives past 4 GiB, real GPU, ' + way, collectives, env: one_real_gpu, suite: 'large',
    args: ['gpu', way, '2', 'ipc', 'past_4_gib'], timeout: 900, is_parallel: false)
endforeach

foreach name : ['arguments', 'endings', 'hooks', 'nan']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: act_dep)
  foreach vendor : vendors
    test('collective @0@, @1@'.format(name, vendor), simulate, depends: collectives_needs,
      args: [simulate_build, '--gpus', vendor + ':4', '--', program], timeout: 600,
      suite: ['collectives'] + (name in ['hooks', 'nan'] ? [vendor] : variant_suites[vendor]))
  endforeach
  test('collective @0@, real GPU'.format(name), program, env: one_real_gpu, suite: 'gpu',
    timeout: 600, is_parallel: false)
endforeach

test('trace', tools_python, args: files('test_trace.py'), env: tools_env, depends: tools_targets,
  suite: 'collectives', timeout: 300)
