foreach name : [
  'arrays',
  'compute',
  'immediate',
  'joins',
]
  py.extension_module(name, name + '.pyx', dependencies: native, install: true, subdir: 'hal')
  py.install_sources(name + '.pyi', subdir: 'hal')
endforeach

py.install_sources(
  '__init__.py',
  '__main__.py',
  '_compiled.py',
  'comparison.py',
  'tracing.py',
  'discovery.py',
  'py.typed',
  subdir: 'hal',
)
py.install_sources('include/hal_kernel.h', subdir: 'hal/include')

subdir('runtime')
subdir('core')
subdir('host')
subdir('kernels')
