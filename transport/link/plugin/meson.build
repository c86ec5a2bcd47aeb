library_sources += files('bytes.c', 'conn.c', 'endpoint.c', 'library.c', 'nics.c', 'region.c',
                         'trial.c', 'worker.c')
