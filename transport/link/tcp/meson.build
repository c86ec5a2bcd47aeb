library_sources += files('stripes.c', 'tcp.c', 'workers.c')
