status_env = ['TEST_STATUS_TOOL=' + byway_status.full_path()]
status_needs = [byway_status, sim_targets, custom_target('status-probe', input: byway_probe,
  output: 'byway-probe', command: copy_command, build_by_default: true)]
ask_dep = declare_dependency(dependencies: [job_dep, jansson],
  link_with: static_library('ask', 'ask.c', dependencies: [job_dep, jansson]))

test('status socket', executable('test_socket', 'test_socket.c', dependencies: ask_dep),
  env: status_env, depends: status_needs, suite: 'status', timeout: 600)

states = executable('test_states', 'test_states.c', dependencies: ask_dep)
foreach name, cases : {'states': [], 'states, more': ['more']}
  test('status ' + name, simulate, env: status_env, depends: status_needs, timeout: 600,
    args: [simulate_build, '--gpus', 'nvidia:3', '--fault', 'no-enable:1-2', '--', states, cases],
    suite: cases == [] ? 'status' : ['status', 'large'])
endforeach

# Each case sleeps for as long as the samples take to tell.
straggler = executable('test_straggler', 'test_straggler.c', dependencies: ask_dep)
foreach name, run : {'16 ranks': ['16', 'sums'], 'groups and sends': ['8', 's*_*'], 'GPUs': ['16', 'gpu_*']}
  test('status straggler, ' + name, simulate, env: status_env, depends: status_needs, timeout: 600,
    args: [simulate_build, '--gpus', 'nvidia:4', '--', straggler, run], suite: ['status', 'large'])
endforeach

# It forks while the id's thread runs, which a sanitizer does not allow.
if get_option('b_sanitize') == 'none'
  test('status, 256 ranks', executable('test_many', 'test_many.c', dependencies: ask_dep),
    env: status_env + ['BYWAY_PATHS=tcp', 'BYWAY_TIMEOUT_CONNECT=1000', 'BYWAY_TIMEOUT_PEER=1000'],
    depends: status_needs, suite: ['status', 'large'], timeout: 900, is_parallel: false)
endif

test('status rails', with_verbs, depends: status_needs, suite: ['status', 'rdma', 'large'], timeout: 900,
  args: ['--guest', 'env', status_env,
    executable('test_rails', 'test_rails.c', dependencies: [ask_dep, rails_dep])])
