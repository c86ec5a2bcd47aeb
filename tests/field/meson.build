field_probe = custom_target('field-probe', input: byway_probe, output: 'byway-probe',
  command: copy_command, build_by_default: true)

#Linked first, this copy of names.c takes the place of the library's.
other_version = executable('ring-of-another-version', '../../examples/ring.c',
  objects: static_library('other-version', '../../base/names.c', include_directories: includes,
    c_args: ['-UBW_VERSION', '-DBW_VERSION="99.0.0"']).extract_all_objects(recursive: false),
  dependencies: core_dep)
field_env = tools_env
field_env.prepend('PATH', meson.current_build_dir())

foreach vendor : vendors
  vendor_env = field_env
  vendor_env.set('TEST_VENDOR', vendor)
  foreach name : ['lost_peer_writes_are_bypassed', 'a_hung_peer_copy_is_bypassed',
                  'refused_peer_access_is_bypassed', 'half_working_links_are_bypassed',
                  'slow_p2p_yields_to_host_memory', 'ranks_that_see_only_their_own_gpu',
                  'masked_gpus_bypass_a_hung_link']
    test('@0@, @1@'.format(name, vendor), tools_python, args: files(name + '.py'), env: vendor_env,
      suite: ['field'] + (name.startswith('a_hung') ? variant_suites[vendor] : [vendor]),
      depends: tools_targets, timeout: 600)
  endforeach
endforeach
mixed_env = field_env
mixed_env.set('TEST_VENDORS', vendors, separator: ',')
test('vendors_mix_in_one_job', tools_python, args: files('vendors_mix_in_one_job.py'),
  env: mixed_env, suite: 'field', depends: tools_targets, timeout: 600)
test('ranks_that_differ_agree_or_say_why', tools_python, env: field_env, suite: 'field',
  args: files('ranks_that_differ_agree_or_say_why.py'), depends: [tools_targets, other_version],
  timeout: 600)

#Name : the simulated GPUs, and the arguments for a run on a real one, if it has one.
field_programs = {
  'no_dev_shm_and_no_ptrace': [2],
  'every_kind_of_memory_arrives': [2, []],
  'freed_memory_is_never_used_again': [2, []],
  'blocking_driver_calls_do_not_deadlock': [2, []],
  'hooks_fire_for_every_operation': [2, []],
  'ranks_that_call_differently_all_fail': [3, []],
  'a_lost_rank_is_named': [3, ['*_in_a_transfer']],
}
about_the_driver = ['every_kind_of_memory_arrives', 'hooks_fire_for_every_operation']
field_executables = {}
foreach name, run : field_programs
  program = executable(name, name + '.c', dependencies: [act_dep, dependency('libseccomp')])
  field_executables += {name: program}
  foreach vendor : vendors
    test('@0@, @1@'.format(name, vendor), simulate, depends: [sim_targets, field_probe],
      args: [simulate_build, '--gpus', '@0@:@1@'.format(vendor, run[0]), '--', program],
      suite: ['field'] + (name in about_the_driver ? [vendor] : variant_suites[vendor]),
      timeout: 600)
  endforeach
  if run.length() > 1
    test(name + ', real GPU', program, args: run[1], env: one_real_gpu, suite: 'gpu', timeout: 600,
      is_parallel: false)
  endif
endforeach

test('hooks_fire_for_every_operation, tcp', simulate, env: ['BYWAY_PATHS=tcp'], suite: 'field',
  args: [simulate_build, '--gpus', 'nvidia:2', '--', field_executables['hooks_fire_for_every_operation']],
  depends: [sim_targets, field_probe], timeout: 600)

regrouping = executable('regrouping_survives_any_death', 'regrouping_survives_any_death.c',
  dependencies: job_dep)
foreach suite, rounds : {'field': '12', 'large': '100'}
  test('regrouping_survives_any_death, @0@ rounds'.format(rounds), simulate, suite: suite,
    args: [simulate_build, '--gpus', 'nvidia:2', '--', regrouping, rounds],
    depends: [sim_targets, field_probe], timeout: 900)
endforeach

foreach name : ['another_address_is_tried', 'sharing_is_tried_not_assumed',
                'falling_back_to_sockets_is_said', 'a_partition_ends_at_the_peer_deadline',
                'a_rank_joins_only_its_own_job']
  test(name, tools_python, args: files(name + '.py'), env: field_env, suite: 'field',
    depends: tools_targets, timeout: 600)
endforeach

own_id = executable('own_id', 'own_id.c', include_directories: includes, link_with: libnccl)
clusters_env = field_env
clusters_env.set('OWN_ID', own_id.full_path())
test('clusters_work_as_they_are', tools_python, args: files('clusters_work_as_they_are.py'),
  env: clusters_env, suite: 'field', depends: [tools_targets, own_id], timeout: 600)

on_rails = [executable('a_rank_without_rdma_uses_tcp', 'a_rank_without_rdma_uses_tcp.c',
  dependencies: job_dep, link_with: rails)]
foreach name : ['a_working_gid_is_found', 'nics_are_paired_by_what_reaches_what']
  on_rails += executable(name, name + '.c', dependencies: rails_dep)
endforeach
cut_rails = executable('a_stream_survives_cut_rails', 'a_stream_survives_cut_rails.c',
  '../rdma/gpudirect_driver.c', dependencies: rails_dep)
foreach name, cases : {'outages of the only rail': 'the_only_*', '100 flaps of two rails': 'flaps*'}
  test(name, with_verbs, suite: ['field', 'rdma', 'large'], timeout: 1800, depends: sim_targets,
    args: ['--guest', with_a_gpu, cut_rails, cases], env: ['SOFTROCE_VM_TIMEOUT=1700'])
endforeach
test('GIDs, rails, limits and cuts', with_verbs, suite: ['field'] + in_guest_suites, timeout: 900,
  args: ['--guest', with_a_gpu, in_turn, on_rails, cut_rails], depends: sim_targets)

test('a_group_grows_to_any_size', simulate, suite: 'field', depends: [sim_targets, field_probe],
  args: [simulate_build, '--gpus', 'nvidia:8', '--', executable('a_group_grows_to_any_size',
    'a_group_grows_to_any_size.c', dependencies: job_dep)], timeout: 600)
