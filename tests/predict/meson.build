plugin_file = '-DTEST_PLUGIN_FILE="@0@"'.format(test_plugin.full_path())
paced_plugin = shared_module('nccl-net-paced', 'paced.c', include_directories: includes,
  c_args: plugin_file, dependencies: cc.find_library('dl', required: false),
  gnu_symbol_visibility: 'hidden')

test('prediction', tools_python, args: files('test_predict.py'), depends: byway_perf,
  env: topology_env, suite: 'predict', timeout: 600)

test('prediction model', executable('test_model', 'test_model.c',
  dependencies: [predict_dep, cmocka]), suite: 'predict', timeout: 600)

# Real runs, for a test and for bench/prediction.c.
real_runs_dep = declare_dependency(dependencies: [predict_dep, job_dep],
  link_with: static_library('real-runs', 'run.c', dependencies: job_dep,
    c_args: [plugin_file, '-DPACED_PLUGIN_FILE="@0@"'.format(paced_plugin.full_path())]))

counts = executable('test_counts', 'test_counts.c', dependencies: real_runs_dep)
arguments = [simulate_build, '--gpus', 'nvidia:10', '--', counts]
counts_needs = [sim_targets, test_plugin, paced_plugin]
test('predicted bytes and steps', simulate, args: arguments, depends: counts_needs,
  suite: 'predict', timeout: 900)
test('predicted bytes and steps, whole', simulate, args: [arguments, 'whole'],
  depends: counts_needs, suite: ['predict', 'large'], timeout: 1800)
