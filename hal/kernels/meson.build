foreach name : [
  'iree',
  'ufuncs',
]
  py.extension_module(name, name + '.pyx', dependencies: native, install: true, subdir: 'hal/kernels')
  py.install_sources(name + '.pyi', subdir: 'hal/kernels')
endforeach

py.install_sources(
  '__init__.py',
  'functions.py',
  'native.py',
  'elf.py',
  'abi.py',
  subdir: 'hal/kernels',
)

subdir('jit')
