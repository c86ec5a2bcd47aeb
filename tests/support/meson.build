job_deps = [application_dep, cmocka]
job_dep = declare_dependency(dependencies: job_deps,
  link_with: static_library('job', 'buffer.c', 'holdings.c', 'hosts.c', 'job.c', 'marker.c',
    'regroup.c', dependencies: job_deps))

# CUDA needs the address range that AddressSanitizer would otherwise protect.
one_real_gpu = one_gpu + ['ASAN_OPTIONS=protect_shadow_gap=0']

rank_2_on_tcp = meson.current_source_dir() / 'rank-2-on-tcp.yaml'

runtime_leaks = ['LSAN_OPTIONS=print_suppressions=0:suppressions=' +
                 meson.current_source_dir() / 'leaks.supp']

# The library looks for its probe helper beside the program that it is linked into, so each folder
# of such programs makes a copy with this.
copy_command = ['cp', '@INPUT@', '@OUTPUT@']
