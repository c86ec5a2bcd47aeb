library_sources += files('plan/algorithms.c', 'plan/blocks.c', 'plan/cost.c', 'plan/exchange.c',
  'plan/layout.c', 'plan/plan.c', 'plan/ring.c', 'plan/striped.c', 'plan/tree.c')
library_sources += files('after.c', 'arguments.c', 'batch.c', 'collective.c',
  'dispatcher.c', 'hooks.c', 'nan.c', 'shape.c', 'summary.c', 'trace.c', 'trace_file.c',
  'transfer.c', 'whole.c')
