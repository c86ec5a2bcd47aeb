cmocka = dependency('cmocka')

# Every suite that uses a GPU runs on the simulated GPUs of each of these, and is also in a suite of
# the vendor's name. A Python test finds the name in TEST_VENDOR.
vendors = ['nvidia', 'amd']
if cc.has_header('level_zero/ze_ddi.h')
  vendors += 'intel'
endif

# The suites of a run that only varies another. To keep the default tests short, they hold such
# runs for one vendor.
variant_suites = {}
foreach vendor : vendors
  variant_suites += {vendor: vendor == vendors[0] ? [vendor] : [vendor, 'large']}
endforeach

# As ONE_GPU and ONE_QUEUE in support/job.h.
one_gpu = ['CUDA_VISIBLE_DEVICES=0', 'HIP_VISIBLE_DEVICES=0', 'ZE_AFFINITY_MASK=0']
one_queue = ['CUDA_DEVICE_MAX_CONNECTIONS=1', 'GPU_MAX_HW_QUEUES=1', 'BWSIM_INTEL=one-engine']

# The machine's own nccl.conf must not change what a test does.
isolation = {'BYWAY_NCCL_CONF': '0'}
# Intel's real driver loads a library with RTLD_DEEPBIND, for which a sanitizer ends the process.
if get_option('b_sanitize') != 'none'
  isolation += {'ZE_ENABLE_ALT_DRIVERS': '/nonexistent'}
endif
add_test_setup('isolated', env: isolation, is_default: not meson.is_subproject())

subdir('sim')
subdir('unit')
subdir('topology')
subdir('tools')
subdir('device')
subdir('support')
subdir('conformance')
subdir('executors')
subdir('collectives')
subdir('transport')
subdir('hold')
subdir('rdma')
subdir('status')
subdir('plugin')
subdir('predict')
subdir('field')
subdir('nccl')
subdir('nixl')
subdir('chaos')
subdir('agent')
subdir('threads')
subdir('fuzz')
subdir('release')
