foreach name : [
  'service',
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

# Its loops are vectorized only at this level.
py.extension_module('casts', 'casts.pyx', dependencies: native, install: true,
                    subdir: 'hal/runtime', override_options: ['optimization=3'])
py.install_sources('casts.pyi', subdir: 'hal/runtime')

py.install_sources(
  '__init__.py',
  'cgroups.py',
  'cpus.py',
  subdir: 'hal/runtime',
)
