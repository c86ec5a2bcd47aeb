agents_dep = declare_dependency(dependencies: job_dep,
  link_with: static_library('agents', 'agents.c', 'trial.c', dependencies: job_dep))
agent_probe = custom_target('agent-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)
agent_needs = [sim_targets, agent_probe]

agent_conformance = executable('conformance', 'conformance.c', 'flight.c', 'keys.c', 'lists.c',
  'notifications.c', dependencies: agents_dep)
agent_stopped = executable('stopped', 'stopped.c', dependencies: agents_dep)
agent_outages = executable('outages', 'outages.c', dependencies: [agents_dep, rails_dep])
agent_chaos = executable('chaos', 'chaos.c', 'flow.c', dependencies: [agents_dep, rails_dep])

# Name: the simulated GPUs, the environment, and the conformance suite's arguments.
agent_runs = {
  'p2p': [2, [], ['processes', '2', 'p2p']],
  'p2p, threads': [2, [], ['threads', '2', 'p2p']],
  'p2p, one queue': [2, one_queue, ['processes', '2', 'p2p']],
  'ipc': [1, [], ['processes', '2', 'ipc']],
  'ipc, threads': [1, [], ['threads', '2', 'ipc']],
  'ipc, to itself': [1, [], ['processes', '1', 'ipc']],
  'staged': [1, ['BYWAY_PATHS=staged'], ['processes', '2', 'staged']],
  'staged, threads': [1, ['BYWAY_PATHS=staged'], ['threads', '2', 'staged']],
  'tcp': [1, ['BYWAY_PATHS=tcp'], ['processes', '2', 'tcp']],
  'plug-in': [2, over_plugin + 'BYWAY_PATHS=rdma', ['processes', '2', 'rdma']],
}

# The default tests have each path and each vendor once, without the cases that take longest.
agent_defaults = ['nvidia, p2p', 'nvidia, ipc, threads', 'nvidia, tcp', 'nvidia, plug-in',
  'amd, staged', 'intel, ipc']
stopped_defaults = ['nvidia, p2p', 'nvidia, tcp']
foreach name, run : agent_runs
  path = run[2][2]
  is_plain = not name.contains(',')
  foreach vendor : vendors
    row = '@0@, @1@'.format(vendor, name)
    parts = {'agents, simulated ' + row:
      [[agent_conformance, 'gpu', run[2], '-a_million*'], row in agent_defaults]}
    if is_plain
      parts += {
        'agents, a million pieces, simulated ' + row:
          [[agent_conformance, 'gpu', run[2], 'a_million*'], false],
        'agents stopped, simulated ' + row:
          [[agent_stopped, 'gpu', path, '-*_peer_deadline'], row in stopped_defaults],
        'agents stopped for long, simulated ' + row:
          [[agent_stopped, 'gpu', path, '*_peer_deadline'], false],
      }
    endif
    foreach title, part : parts
      test(title, simulate, env: run[1], timeout: 600,
        depends: agent_needs + (name == 'plug-in' ? [test_plugin] : []),
        args: [simulate_build, '--gpus', '@0@:@1@'.format(vendor, run[0]), '--', part[0]],
        suite: ['agent', vendor] + (part[1] ? [] : ['large']))
    endforeach
  endforeach
  if run[0] == 1
    test('agents, real GPU, ' + name, agent_conformance, args: ['gpu', run[2]], suite: 'gpu',
      env: run[1] + one_real_gpu, timeout: 600, is_parallel: false)
  endif
  if run[0] == 1 and is_plain
    test('agents stopped, real GPU, ' + name, agent_stopped, args: ['gpu', path], suite: 'gpu',
      env: run[1] + one_real_gpu, timeout: 600, is_parallel: false)
  endif
endforeach

foreach path : ['staged', 'tcp']
  suites = path == 'staged' ? ['agent'] : ['agent', 'large']
  test('agents, host, ' + path, agent_conformance, args: ['host', 'processes', '2', path],
    env: ['BYWAY_PATHS=' + path], suite: suites, timeout: 600)
  test('agents stopped, host, ' + path, agent_stopped, args: ['host', path],
    env: ['BYWAY_PATHS=' + path], suite: ['agent', 'large'], timeout: 600)
endforeach

# Name: the simulator's options, and the suite's arguments.
agent_machines = {
  'every vendor and a host': [['--gpus', one_of_each], ['mixed', 'processes', '4', 'staged']],
  'two vendors in one process': [['--gpus', 'nvidia:1,amd:1'], ['gpu', 'threads', '2', 'staged']],
  'nvidia, without kernels': [['--gpus', 'nvidia:1', '--fault', 'no-kernels:0-0'],
    ['gpu', 'processes', '2', 'staged']],
  'amd, ROCm 5': [['--gpus', 'amd:2', '--rocm', '5'], ['gpu', 'processes', '2', 'p2p']],
}
foreach traits : 'intel' in vendors ? ['old', 'tiles'] : []
  agent_machines += {'intel, ' + traits:
    [['--gpus', 'intel:2', '--intel', traits], ['gpu', 'processes', '2', 'p2p']]}
endforeach
foreach name, run : agent_machines
  test('agents, simulated ' + name, simulate, depends: agent_needs, suite: ['agent', 'large'],
    args: [simulate_build, run[0], '--', agent_conformance, run[1], '-a_million*'], timeout: 600)
endforeach

foreach name : ['arguments', 'freeing', 'lent', 'peers', 'policy', 'processes']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: agents_dep)
  foreach vendor : vendors
    gpus = [simulate_build, '--gpus', vendor + ':3', '--', program]
    test('agents, @0@, @1@'.format(name, vendor), simulate, args: gpus, depends: agent_needs,
      env: no_caches, suite: ['agent'] + variant_suites[vendor], timeout: 600)
    if name == 'processes' and vendor == vendors[0]
      test('agents, 300 cycles', simulate, args: [gpus, '300'], depends: agent_needs,
        env: no_caches, suite: ['agent', 'large'], timeout: 900)
    endif
  endforeach
endforeach

test('agents, outages', simulate, depends: agent_needs, suite: 'agent', timeout: 600,
  args: [simulate_build, '--gpus', 'nvidia:1', '--', agent_outages, 'hosts'])

two_of_each = [simulate_build, '--gpus', ':2,'.join(vendors) + ':2', '--', agent_chaos, 'hosts']
foreach seeds : [['1', '8'], ['9', '100'], ['101', '200'], ['201', '300']]
  test('agents, chaos, seeds @0@ to @1@'.format(seeds[0], seeds[1]), simulate,
    args: [two_of_each, seeds], env: ['TEST_PLUGIN=' + test_plugin.full_path()],
    depends: [agent_needs, test_plugin], suite: ['agent'] + (seeds[0] == '1' ? [] : ['large']),
    timeout: 1800)
endforeach
test('agents, chaos, real GPU', agent_chaos, args: ['loopback', '1', '16'], suite: 'gpu',
  env: one_real_gpu, timeout: 600, is_parallel: false)

# Name: the command. The guest moves about 50 MB/s.
on_rdma = [agent_conformance, 'gpu', 'processes', '2', 'rdma']
foreach name, command : {
  'agents, rdma, the short cases': [on_rdma, '@(empty_*|*_of_every_size|withdrawn_keys_*)'],
  'agents, rdma': on_rdma,
  'agents stopped, rdma': [agent_stopped, 'gpu', 'rdma'],
  'agents, outages, rdma': [agent_outages, 'rails'],
  'agents, chaos, rdma': [agent_chaos, 'rails', '1', '8'],
}
  test(name, with_verbs, args: ['--guest', with_two_gpus, command], depends: agent_needs,
    env: ['BYWAY_PATHS=rdma', 'SOFTROCE_VM_TIMEOUT=1700'], timeout: 1800,
    suite: ['agent'] + (name.contains('short') ? in_guest_suites : ['rdma', 'large']))
endforeach
