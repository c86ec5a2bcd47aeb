ring_example = executable('ring', 'ring.c', dependencies: byway_dep)
examples = [ring_example]
foreach name : ['elastic', 'kv_cache', 'step']
  examples += executable(name, name + '.c', dependencies: byway_dep)
endforeach

mpi = dependency('ompi-c', include_type: 'system', required: false)
if mpi.found()
  examples += executable('mpi', 'mpi.c', dependencies: [byway_dep, mpi])
endif
