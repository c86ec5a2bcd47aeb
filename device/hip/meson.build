# AMD GPUs have no portable code, so the kernels are compiled for each target that both the option
# `amd_targets` and the compiler know. Code objects of version 4 load on ROCm 5, 6 and 7.
amd_clang = find_program('/opt/rocm/llvm/bin/clang', 'clang-21', 'clang-20', 'clang-19', 'clang-18',
  'clang-17', clang.full_path(), native: true)
amd_linker = find_program('/opt/rocm/llvm/bin/ld.lld', 'ld.lld-21', 'ld.lld-20', 'ld.lld-19',
  'ld.lld-18', 'ld.lld-17', 'ld.lld', native: true, required: false)
amd_command = [amd_clang, '--target=amdgcn-amd-amdhsa', '-nogpulib', '-mcode-object-version=4',
  '-O2', '-Wall', get_option('werror') ? ['-Werror'] : []]

amd_targets = []
amd_objects = []
foreach target : amd_linker.found() ? get_option('amd_targets') : []
  if run_command(amd_command, '-mcpu=' + target, '-x', 'cl', '-cl-no-stdinc', '-fsyntax-only',
                 '/dev/null', check: false).returncode() != 0
    continue
  endif
  ballot = custom_target(input: '../kernels/amdgcn/ballot.c', output: target + '.bc',
    command: [amd_command, '-mcpu=' + target, '-emit-llvm', '-c', '@INPUT@', '-o', '@OUTPUT@'])
  compiled = custom_target(input: ['kernels.cl', ballot], output: target + '.gpu',
    depfile: target + '.d',
    command: [amd_command, '-mcpu=' + target, '-x', 'cl', '-cl-std=CL1.2', '-cl-no-stdinc',
      '-cl-fp32-correctly-rounded-divide-sqrt', '-ffp-contract=off',
      '-mllvm', '-disable-promote-alloca-to-vector',  # that pass crashes clang 19 on byway_ll()
      '-DBW_AMD_GENERATION=' + target.substring(3, -2),
      '-I', meson.current_source_dir() / '../kernels/amdgcn',
      '-Xclang', '-mlink-builtin-bitcode', '-Xclang', '@INPUT1@',
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT0@', '-o', '@OUTPUT@'])
  amd_objects += custom_target(input: compiled, output: target + '.hsaco',
    command: [amd_linker, '-shared', '--no-undefined', '@INPUT@', '-o', '@OUTPUT@'])
  amd_targets += target
endforeach
summary('AMD GPUs with kernels', amd_targets.length() > 0 ? ' '.join(amd_targets) : 'none')

library_sources += custom_target(output: 'images.c', depend_files: 'embed_objects.py',
  command: [find_program('embed_objects.py'), '@OUTPUT@', amd_objects])
library_sources += files('capture.c', 'devices.c', 'events.c', 'identity.c', 'load.c', 'memory.c', 'share.c',
  'streams.c')
