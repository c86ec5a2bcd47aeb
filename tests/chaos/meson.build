plot_dep = declare_dependency(dependencies: act_dep,
  link_with: static_library('plot', 'plot.c', dependencies: act_dep,
    c_args: '-DTHIRD_VENDOR="@0@"'.format(vendors[-1])))

wraps = []
foreach name : ['malloc', 'calloc', 'realloc', 'reallocarray', 'aligned_alloc', 'posix_memalign',
  'strdup', 'strndup', 'mmap64', 'memfd_create', 'socket', 'socketpair', 'accept4', 'eventfd',
  'epoll_create1', 'pthread_create', 'posix_spawn']
  wraps += '-Wl,--wrap=' + name
endforeach

# The player calls one of two libraries, which each program supplies.
player_dep = declare_dependency(dependencies: [plot_dep, rails_dep], link_args: wraps,
  link_whole: static_library('player', 'one_seed.c', 'player.c', 'recovery.c', 'requests.c',
    'steps.c', 'trouble.c', 'witness.c', dependencies: plot_dep))

chaos_needs = [sim_targets,
  executable('one_seed', 'library_byway.c', dependencies: player_dep),
  custom_target('chaos-probe', input: byway_probe, output: 'byway-probe', command: copy_command,
    build_by_default: true)]
chaos = executable('chaos', 'main.c', dependencies: plot_dep,
  c_args: '-DSIMULATE="@0@"'.format(simulate.full_path()))

chaos_suites = sanitized ? ['chaos', 'large'] : ['chaos']
no_caches = ['GLIBC_TUNABLES=glibc.malloc.tcache_count=0']
foreach name : ['counters', 'cycles', 'processes']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: act_dep)
  foreach vendor : vendors
    gpus = [simulate_build, '--gpus', vendor + ':3', '--', program]
    test('@0@, @1@'.format(name, vendor), simulate, args: gpus, depends: chaos_needs, env: no_caches,
      suite: chaos_suites + variant_suites[vendor], timeout: 600)
    if name == 'cycles'
      test('1,000 cycles, ' + vendor, simulate, args: [gpus, '1000'], depends: chaos_needs,
        suite: ['chaos', 'large', vendor], env: no_caches, timeout: 1800)
    endif
  endforeach
endforeach

test('chaos', chaos, args: ['1', '48'], depends: chaos_needs, suite: chaos_suites,
  timeout: 600)
test('chaos, 1,000 seeds', chaos, args: ['--jobs', '16', '1', '1000'], depends: chaos_needs,
  suite: ['chaos', 'large'], timeout: 3600)
test('chaos over rdma', with_verbs, args: ['--guest', chaos, '--rdma', '1', '2'],
  depends: chaos_needs, suite: ['chaos'] + in_guest_suites, timeout: 900)
test('chaos over rdma, 20 seeds', with_verbs, args: ['--guest', chaos, '--rdma', '1', '20'],
  depends: chaos_needs, suite: ['chaos', 'large'], timeout: 900)

# The NCCL library is linked in, so that its requests to the system can be refused too.
if real_nccl != ''
  chaos_needs += executable('one_seed_nccl', 'library_nccl.c',
    objects: libnccl.extract_objects(nccl_sources), dependencies: [player_dep, nccl_header_dep])
  test('chaos through nccl', chaos, args: ['--nccl', '1', '24'], depends: chaos_needs,
    suite: chaos_suites + 'nccl', timeout: 600)
  test('chaos through nccl, 300 seeds', chaos, args: ['--nccl', '1', '300'], depends: chaos_needs,
    suite: ['chaos', 'large'], timeout: 3600)
endif
