# The kernels ship as PTX, which the driver compiles for the GPU at hand, so the build needs no CUDA
# toolkit. PTX 6.0 is the first with scoped acquiring loads.
ptx_command = [clang, '-x', 'cl', '-cl-std=CL1.2', '--target=nvptx64-nvidia-nvcl', '-march=sm_70',
  '-Xclang', '-target-feature', '-Xclang', '+ptx64', '-O3', '-ffp-contract=off', '-S', '-Wall',
  get_option('werror') ? ['-Werror'] : [], '-I', meson.current_source_dir() / 'kernels',
  '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
embed = find_program('embed.py')

kernels_source = files('kernels/kernels.cl')
kernels_ptx = custom_target('kernels.ptx',
  input: kernels_source, output: 'kernels.ptx', depfile: 'kernels.ptx.d', command: ptx_command)

library_sources += custom_target('kernels-ptx.c',
  input: kernels_ptx, output: 'kernels-ptx.c',
  depend_files: 'kernels/args.h',
  command: [embed, 'bw_cuda_ptx', '@INPUT@', '@OUTPUT@'])
library_sources += files('device.c', 'host.c', 'cuda/capture.c', 'cuda/devices.c', 'cuda/events.c',
  'cuda/load.c', 'cuda/memory.c', 'cuda/share.c', 'cuda/streams.c')
library_sources += files('combine/avx2.c', 'combine/combine.c', 'combine/plain.c')
library_sources += files('backend.c', 'library.c')
subdir('hip')
subdir('level_zero')
