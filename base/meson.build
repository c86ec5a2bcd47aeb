library_sources += files('copy.c', 'deadline.c', 'descriptor.c', 'folder.c', 'log.c', 'names.c',
  'sized.c', 'status.c', 'stderr.c', 'text.c')
