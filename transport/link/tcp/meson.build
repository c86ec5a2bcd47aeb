library_sources += files('tcp.c')
