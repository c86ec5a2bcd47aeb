library_sources += files('decide.c', 'hostlist.c', 'matcher.c', 'pattern_index.c', 'rules.c')
