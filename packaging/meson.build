# Man pages and shell completion are made from docs/ and from each tool's --help.
tools = {'byway-perf': byway_perf, 'byway-run': byway_run, 'byway-status': byway_status,
         'topo-show': topo_show}
packaged = []

foreach name, tool : tools
  packaged += custom_target(name + '-completion', output: [name, '_' + name],
    command: [files('completion.py'), tool, '@OUTPUT@'], install: true,
    install_dir: [get_option('datadir') / 'bash-completion/completions',
                  get_option('datadir') / 'zsh/site-functions'])
endforeach

lowdown = find_program('lowdown', native: true, required: false)
summary('Man pages', lowdown.found() ? 'yes' : 'no, for want of lowdown')
manual = not lowdown.found() ? {} : {
  'byway.7': ['move GPU buffers between ranks over a proved path', ['api.md', 'collectives.md']],
  'byway-perf.1': ['time Byway and check every byte', ['tools.md#byway-perf', 'prediction.md']],
  'byway-policy.5': ['rules for the paths between ranks', ['policy.md']],
  'byway-run.1': ['start the ranks of a job on this host', ['tools.md#byway-run']],
  'byway-settings.7': ['the variables that Byway reads', ['settings.md']],
  'byway-status.1': ['show whom a running job is waiting for', ['status.md']],
  'topo-show.1': ['show how the GPUs are wired, and what is wrong', ['topo-show.md']],
}
foreach page, facts : manual
  name = page.split('.')[0]
  pages = []
  sources = []
  foreach source : facts[1]
    pages += meson.project_source_root() / 'docs' / source
    sources += '../docs' / source.split('#')[0]
  endforeach
  packaged += custom_target(output: page, depend_files: sources,
    command: [files('manual.py'), lowdown, meson.project_version(), '@OUTPUT@', facts[0],
      name in tools ? ['--tool', tools[name]] : [], pages],
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[1])
endforeach
