executors_needs = [sim_targets, custom_target('executors-probe', input: byway_probe,
  output: 'byway-probe', command: copy_command, build_by_default: true)]

executor_tests = {}
foreach name : ['counts', 'launches', 'numa', 'posts']
  executor_tests += {name: executable('test_' + name, 'test_@0@.c'.format(name), 'operation.c',
    c_args: '-DRANK_2_ON_TCP="@0@"'.format(rank_2_on_tcp), dependencies: job_dep)}
endforeach

test('simulator counts', simulate, depends: executors_needs, suite: ['executors', 'nvidia'],
  args: [simulate_build, '--gpus', 'nvidia:1', '--', executor_tests['counts']])

test('NUMA placement', simulate, depends: executors_needs, suite: ['executors', 'nvidia'],
  args: [simulate_build, '--gpus', 'nvidia:2', '--', executor_tests['numa']])

# Only so that a deadlock ends with an error that names the operation.
deadlock_ends = ['BYWAY_TIMEOUT_OPERATION=60']

# Intel's kernels never wait, so these promises are not made there.
foreach vendor : ['nvidia', 'amd']
  gpus = [simulate_build, '--gpus', vendor + ':3', '--']
  test('launches, ' + vendor, simulate, args: [gpus, executor_tests['launches']],
    depends: executors_needs, suite: ['executors'] + variant_suites[vendor], timeout: 600)
  test('posts, ' + vendor, simulate, args: [gpus, executor_tests['posts'], '128'],
    env: deadlock_ends, depends: executors_needs, suite: ['executors'] + variant_suites[vendor],
    timeout: 900)
endforeach

test('uploads, amd', simulate, depends: executors_needs, env: deadlock_ends,
  args: [simulate_build, '--gpus', 'amd:2', '--', executor_tests['posts'], '1', 'upload_*'],
  suite: ['executors', 'amd'], timeout: 300)

# AMD's sends use the stream executor, whose steps fill the driver's queue before that.
test('posts of 1 GiB, nvidia', simulate, depends: executors_needs, env: deadlock_ends,
  args: [simulate_build, '--gpus', 'nvidia:3', '--', executor_tests['posts'], '1024',
    'post_before_*'], suite: ['large', 'nvidia'], timeout: 900, is_parallel: false)

foreach name : ['endings', 'posting']
  program = executable('test_executors_' + name, 'test_@0@.c'.format(name), dependencies: job_dep)
  foreach vendor : vendors
    test('executors @0@, @1@'.format(name, vendor), simulate, timeout: 600,
      args: [simulate_build, '--gpus', vendor + ':2', '--', program],
      depends: executors_needs, suite: ['collectives'] + variant_suites[vendor])
  endforeach
  # Threads on one GPU need a hardware queue for each of their streams.
  test('executors @0@, real GPU'.format(name), program, suite: 'gpu', timeout: 600,
    env: one_real_gpu + 'CUDA_DEVICE_MAX_CONNECTIONS=32', is_parallel: false)
endforeach
