threads_needs = [sim_cuda, sim_nvml, sim_supervise, custom_target('threads-probe',
  input: byway_probe, output: 'byway-probe', command: copy_command, build_by_default: true)]
on_three_gpus = [simulate_build, '--gpus', 'nvidia:3', '--']

sharing = executable('test_sharing', 'test_sharing.c', dependencies: job_dep)
test('threads share a rank', simulate, args: [on_three_gpus, sharing], depends: threads_needs,
  suite: 'transport', timeout: 600)

# The rest is for scripts/test-threads: the parts of the other suites in which threads meet most.
if get_option('b_sanitize') != 'thread'
  subdir_done()
endif

# A rank that a test kills has no exit status, so a report ends its process at once.
tsan_options = 'TSAN_OPTIONS=halt_on_error=1 atexit_sleep_ms=0'
with_failures = [tsan_options, 'BWSIM_UNWATCHED_COPIES=1']

# The simulator's kernels are instrumented too, and slow for it.
patient = [tsan_options, 'BYWAY_TIMEOUT_STALL=120']
over_tcp = patient + 'BYWAY_PATHS=tcp'

transfers = '@(many_in_flight|ordered_*|progress_*|kinds_*|replays_keep_*)'
calls = '@(every_collective|many_in_flight|a_batch_*|progress_*|registered_*|graphs_*)'
agent_cases = '@(many_in_*|many_threads|*_no_call|a_table_*|notifications_come_*|a_cancel_*)'

# Name: the environment, and the command.
threads_runs = {
  'sharing': [patient, sharing],
  'conformance, p2p': [patient, [conformance, 'gpu', 'threads', '2', 'p2p', transfers]],
  'conformance, tcp': [over_tcp, [conformance, 'gpu', 'threads', '2', 'tcp', transfers]],
  'collectives, host': [patient, [collectives, 'host', 'threads', '3', 'staged', calls]],
  'collectives, p2p': [patient, [collectives, 'gpu', 'threads', '2', 'p2p', calls]],
  'collectives, tcp': [over_tcp, [collectives, 'gpu', 'threads', '2', 'tcp', calls]],
  'agents, chaos': [patient, [agent_chaos, 'loopback', '1', '6']],
  'agents, tcp': [over_tcp, [agent_conformance, 'gpu', 'threads', '2', 'tcp', agent_cases]],
}
borrowed = [['transport', 'endings'], ['transport', 'remote'], ['transport', 'derive'],
            ['transport', 'many_groups'], ['transport', 'reclaim'], ['transport', 'busy_pairs'],
            ['transport', 'connecting'], ['transport', 'stripes'], ['transport', 'outages'],
            ['executors', 'endings'], ['collectives', 'hooks'], ['hold', 'releasing']]
if real_nccl != ''
  borrowed += [['nccl', 'communicators'], ['nccl', 'endings']]
endif
foreach source : borrowed
  program = executable('_'.join(source), '../@0@/test_@1@.c'.format(source[0], source[1]),
    dependencies: source[0] == 'nccl' ? nccl_program_dep : act_dep)
  threads_runs += {' '.join(source): [with_failures, program]}
endforeach

foreach name, run : threads_runs
  test('threads, ' + name, simulate, args: [on_three_gpus, run[1]], env: run[0],
    depends: [threads_needs, conformance_probe, collectives_needs[1], agent_probe],
    suite: 'threads', timeout: 600)
endforeach

foreach name : ['endpoint', 'faults', 'gpudirect']
  test('threads, plug-in ' + name, simulate, args: plugin_runs[name],
    env: [tsan_options, 'LD_LIBRARY_PATH=' + meson.project_build_root() / 'tests/plugin'],
    depends: [threads_needs, test_plugin], suite: 'threads', timeout: 600)
endforeach
