cli_dep = declare_dependency(dependencies: core_dep,
  link_with: static_library('byway-cli', 'common/cli.c', include_directories: includes))

byway_run = executable('byway-run', 'run/main.c', 'run/nccl.c', 'run/start.c', 'run/strays.c',
  'run/supervise.c', dependencies: [cli_dep, dependency('libsodium')], install: true,
  install_dir: bin_dir)

byway_status = executable('byway-status', 'status/analyse.c', 'status/diagnose.c', 'status/gather.c',
  'status/json.c', 'status/main.c', 'status/prometheus.c', 'status/stragglers.c', 'status/text.c',
  'status/view.c', dependencies: cli_dep, install: true, install_dir: bin_dir)

byway_probe = executable('byway-probe', 'byway-probe.c', dependencies: core_dep,
  install: true, install_dir: helper_dir)

topo_show = executable('topo-show',
  'topo-show/dot.c', 'topo-show/explain.c', 'topo-show/json.c', 'topo-show/main.c',
  'topo-show/matrix.c', 'topo-show/nccl_env.c', 'topo-show/overview.c', 'topo-show/print.c',
  'topo-show/svg.c', dependencies: cli_dep, install: true,
  install_dir: bin_dir)

# Timed and checked traffic, for byway-perf and the benchmarks.
measure_dep = declare_dependency(dependencies: cli_dep,
  link_with: static_library('byway-measure', 'measure/carrier.c', 'measure/collective.c',
    'measure/one_sided.c', 'measure/payload.c', 'measure/rig.c', 'measure/team.c',
    'measure/threads.c', 'measure/timing.c', 'measure/traffic.c', include_directories: includes))

# Times the planner's plans on a model of the links.
predict_dep = declare_dependency(dependencies: cli_dep,
  link_with: static_library('byway-predict', 'predict/bound.c', 'predict/census.c',
    'predict/cluster.c', 'predict/host.c', 'predict/predict.c', 'predict/program.c',
    'predict/simulate.c', include_directories: includes))

byway_perf = executable('byway-perf',
  'perf/main.c', 'perf/options.c', 'perf/paths.c', 'perf/predict.c', 'perf/rank.c', 'perf/report.c',
  dependencies: [measure_dep, predict_dep, dependency('jansson')], install: true,
  install_dir: bin_dir)
