foreach name : [
  'allocator',
  'buffer',
  'device',
  'dispatch',
  'processor',
  'chain',
  'elementwise',
  'items',
  'planned',
  'memory',
  'shared',
  'transfers',
]
  py.extension_module(name, name + '.pyx', dependencies: native, install: true, subdir: 'hal/host')
  py.install_sources(name + '.pyi', subdir: 'hal/host')
endforeach

py.install_sources(
  '__init__.py',
  'capacity.py',
  'handles.py',
  subdir: 'hal/host',
)
