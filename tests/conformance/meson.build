conformance = executable('conformance', 'graphs.c', 'main.c', 'order.c', 'registered.c',
  'sizes.c', dependencies: job_dep)

conformance_probe = custom_target('conformance-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)

# Name: the simulated GPUs, the environment, and the suite's arguments. With one hardware queue, a
# batch must mirror its peers', which the chain does not.
mirrored = '-@(past_4_gib|a_chain_*)'
every_peer = '@(all_to_all_*|a_chain_*|replays_reach_*)'
mixed_paths = ['BYWAY_POLICY=' + rank_2_on_tcp]
conformance_runs = {
  'ipc, processes': [1, [], ['processes', '2', 'ipc']],
  'ipc, threads': [1, [], ['threads', '2', 'ipc']],
  'ipc, one queue': [1, one_queue, ['processes', '2', 'ipc', mirrored]],
  'staged, processes': [1, ['BYWAY_PATHS=staged'], ['processes', '2', 'staged']],
  'staged, threads': [1, ['BYWAY_PATHS=staged'], ['threads', '2', 'staged']],
  'staged, one queue': [1, one_queue + 'BYWAY_PATHS=staged', ['processes', '3', 'staged', mirrored]],
  'p2p, processes': [2, [], ['processes', '2', 'p2p']],
  'p2p, threads': [3, [], ['threads', '3', 'p2p']],
  'p2p, one queue': [2, one_queue, ['processes', '2', 'p2p', mirrored]],
  'p2p, two processes on each GPU': [2, [], ['processes', '4', 'p2p']],
  'p2p, 8 ranks': [8, [], ['processes', '8', 'p2p', 'all_to_all*']],
  'tcp, processes': [1, ['BYWAY_PATHS=tcp'], ['processes', '2', 'tcp']],
  'tcp, one queue': [1, one_queue + 'BYWAY_PATHS=tcp', ['processes', '3', 'tcp', mirrored]],
  'p2p and tcp together': [3, mixed_paths, ['processes', '3', 'p2p,tcp', every_peer]],
  'ipc and tcp together': [1, mixed_paths, ['processes', '3', 'ipc,tcp', every_peer]],
}
conformance_needs = [sim_targets, conformance_probe]
each_path = ['ipc, processes', 'staged, processes', 'p2p, processes']
for_each_vendor = each_path + 'p2p and tcp together'
foreach name, run : conformance_runs
  foreach vendor : vendors
    test('conformance, simulated @0@, @1@'.format(vendor, name), simulate, env: run[1],
      args: [simulate_build, '--gpus', '@0@:@1@'.format(vendor, run[0]), '--', conformance, 'gpu',
             run[2]], depends: conformance_needs, timeout: 600,
      suite: ['conformance'] +
        (name in for_each_vendor ? [vendor] : variant_suites[vendor] + 'variation'))
  endforeach
  if run[0] == 1
    test('conformance, real GPU, ' + name, conformance, args: ['gpu', run[2]], suite: 'gpu',
      env: run[1] + one_real_gpu, timeout: 600, is_parallel: false)
  endif
endforeach

foreach vendor : vendors
  test('conformance, simulated @0@, p2p and staged together'.format(vendor), simulate,
    args: [simulate_build, '--gpus', vendor + ':4', '--fault', 'no-peer:2-3', '--fault',
           'no-peer:0-2', '--', conformance, 'gpu', 'processes', '4', 'p2p'],
    depends: conformance_needs, suite: ['conformance'] + variant_suites[vendor], timeout: 600)
endforeach

# Threads that share a GPU need a hardware queue for each busy stream.
mixed_threads = ['gpu', 'threads', '3', 'ipc,tcp', every_peer]
mixed_queues = mixed_paths + 'CUDA_DEVICE_MAX_CONNECTIONS=32'
test('conformance, simulated nvidia, ipc and tcp together, threads', simulate, env: mixed_queues,
  args: [simulate_build, '--gpus', 'nvidia:1', '--', conformance, mixed_threads],
  depends: conformance_needs, suite: ['conformance', 'nvidia'], timeout: 600)
test('conformance, real GPU, ipc and tcp together, threads', conformance, args: mixed_threads,
  env: mixed_queues + one_real_gpu, suite: 'gpu', timeout: 600, is_parallel: false)

# Batches that would need several spinning kernels at once.
test('conformance, simulated nvidia, launches that block', simulate, env: ['CUDA_LAUNCH_BLOCKING=1'],
  args: [simulate_build, '--gpus', 'nvidia:2', '--', conformance, 'gpu', 'processes', '2', 'p2p',
         '@(a_batch_longer_*|registered_and_plain_*)'],
  depends: conformance_needs, suite: ['conformance', 'nvidia'], timeout: 600)

one_of_each = ':1,'.join(vendors) + ':1'
foreach name, run : {
  'every vendor and a host': ['mixed', 'processes', vendors.length() + 1, []],
  'every vendor': ['gpu', 'processes', vendors.length(), ['large']],
  'every vendor in one process': ['gpu', 'threads', vendors.length(), ['large']],
}
  test('conformance, simulated ' + name, simulate, depends: conformance_needs, timeout: 600,
    args: [simulate_build, '--gpus', one_of_each, '--', conformance, run[0], run[1],
           run[2].to_string(), 'staged'], suite: ['conformance'] + run[3])
endforeach

foreach run : [['processes', '2'], ['threads', '3'], ['processes', '8']]
  test('conformance, host, @1@ @0@'.format(run[0], run[1]), conformance,
    args: ['host', run, 'staged'], suite: 'conformance', timeout: 600)
endforeach

foreach run : [['processes', '2'], ['threads', '5']]
  test('conformance, host, tcp, @1@ @0@'.format(run[0], run[1]), conformance,
    args: ['host', run, 'tcp'], env: ['BYWAY_PATHS=tcp'], suite: 'conformance', timeout: 600)
endforeach

test('past 4 GiB, host, tcp', conformance, args: ['host', 'processes', '2', 'tcp', 'past_4_gib'],
  env: ['BYWAY_PATHS=tcp'], suite: 'large', timeout: 900, is_parallel: false)
test('past 4 GiB, host', conformance, args: ['host', 'processes', '2', 'staged', 'past_4_gib'],
  suite: 'large', timeout: 900, is_parallel: false)
foreach name : each_path
  run = conformance_runs[name]
  foreach vendor : vendors
    test('past 4 GiB, simulated @0@, @1@'.format(vendor, name), simulate, env: run[1],
      args: [simulate_build, '--gpus', '@0@:@1@'.format(vendor, run[0]), '--', conformance, 'gpu',
             run[2], 'past_4_gib'],
      depends: conformance_needs, suite: ['large', vendor], timeout: 900, is_parallel: false)
  endforeach
  if run[0] == 1
    test('past 4 GiB, real GPU, ' + name, conformance, args: ['gpu', run[2], 'past_4_gib'],
      env: run[1] + one_real_gpu, suite: 'large', timeout: 900, is_parallel: false)
  endif
endforeach

test('report', tools_python, args: files('../tools/test_report.py'), env: tools_env,
  depends: [conformance, conformance_needs, topo_show], suite: 'tools', timeout: 300)

foreach traits : 'intel' in vendors ? ['wait64', 'old', 'tiles'] : []
  test('conformance, simulated intel, ' + traits, simulate, depends: conformance_needs,
    args: [simulate_build, '--gpus', 'intel:2', '--intel', traits, '--', conformance, 'gpu',
           'processes', '2', 'p2p'], suite: ['conformance', 'intel', 'large'], timeout: 600)
endforeach
