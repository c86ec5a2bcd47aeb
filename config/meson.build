library_deps += dependency('yaml-0.1')
library_sources += files('array.c', 'config.c', 'document.c', 'file.c', 'job_id.c', 'launcher.c',
                         'nccl_conf.c', 'nic_list.c', 'policy_file.c', 'rule.c', 'save.c',
                         'settings.c', 'values.c', 'words.c')
