nixl_env = tools_env
nixl_env.set('NIXL_PLUGIN_DIR', meson.project_build_root() / 'integrations/nixl')
nixl_test = ['python3', files('test_backend.py')]
foreach name, command : {
  'host memory': nixl_test,
  'tcp': ['TEST_PATHS=tcp', nixl_test],
  'simulated GPUs': ['TEST_DEVICE=simulated', 'simulate', '--gpus', 'nvidia:2', '--', nixl_test],
  'a GPU that hangs': ['TEST_DEVICE=simulated', 'simulate', '--gpus', 'nvidia:2', '--fault',
                       'late-hang:0-1', '--', nixl_test, 'HungLink'],
}
  test('NIXL, ' + name, find_program('env'), args: command, env: nixl_env,
    depends: [nixl_plugin, byway_probe, sim_targets], suite: 'nixl', timeout: 300)
endforeach
