foreach name : [
  'grid',
  'indexed',
  'joined',
  'machine',
  'overlap',
  'strided',
  'transfer',
  'trace',
  'interpreter',
  'pool',
  'tuning',
]
  py.extension_module(name, name + '.pyx', dependencies: native, install: true, subdir: 'hal/runtime')
  py.install_sources(name + '.pyi', subdir: 'hal/runtime')
endforeach

py.install_sources(
  '__init__.py',
  'cgroups.py',
  'cpus.py',
  subdir: 'hal/runtime',
)
