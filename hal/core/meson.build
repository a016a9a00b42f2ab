foreach name : [
  'device',
  'command_buffer',
  'barriers',
  'batch',
  'bindings',
  'blocks',
  'buffer',
  'mapping',
  'allocator',
  'immediate',
  'backend',
  'program',
  'footprint',
  'run',
  'transfers',
  'operand',
  'memory',
  'draft',
  'checks',
  'dispatch',
  'executable',
  'dlpack',
  'foreign',
  'levels',
  'loop',
  'plan',
]
  py.extension_module(name, name + '.pyx', dependencies: native, install: true, subdir: 'hal/core')
  py.install_sources(name + '.pyi', subdir: 'hal/core')
endforeach

py.install_sources(
  '__init__.py',
  'disk_cache.py',
  'errors.py',
  'flags.py',
  'layout.py',
  'pickling.py',
  'statistics.py',
  subdir: 'hal/core',
)
