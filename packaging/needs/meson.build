# Names all that the build lacks at once, with the packages that have it.
missing = add_languages('c', native: false, required: false) ? [] : [['gcc', 'c-compiler']]
clang = find_program('clang', 'clang-19', 'clang-18', 'clang-17', 'clang-16', 'clang-15',
  'clang-14', native: true, required: false)
missing += clang.found() ? [] : [['clang', 'clang']]
if not find_program('pkg-config', 'pkgconf', native: true, required: false).found()
  missing += [['pkg-config', 'pkg-config']]
endif
foreach name, packages : {
  'expat': ['libexpat1-dev', 'expat'],
  'hwloc': ['libhwloc-dev', 'libhwloc libxml2-devel'],
  'jansson': ['libjansson-dev', 'jansson'],
  'libibverbs': ['libibverbs-dev', 'rdma-core'],
  'libsodium': ['libsodium-dev', 'libsodium'],
  'yaml-0.1': ['libyaml-dev', 'yaml'],
}
  if not dependency(name, required: false, allow_fallback: true).found()
    missing += [packages]
  endif
endforeach

if missing.length() > 0
  debian = ''
  conda = ''
  foreach packages : missing
    debian += ' ' + packages[0]
    conda += ' ' + packages[1]
  endforeach
  error('\n'.join(['Building Byway needs packages that are missing. Do one of these:',
    '  as root:       apt-get install' + debian,
    '  without root:  conda install -c conda-forge' + conda,
    '  build a wheel on another machine, with scripts/wheel; the wheel needs none of them']))
endif
