py.install_sources(
  '__init__.py',
  'build.py',
  'drivers.py',
  'failures.py',
  'fingerprint.py',
  'frontend.py',
  'intrinsics.py',
  'linker.py',
  'pipeline.py',
  'ranges.py',
  subdir: 'hal/kernels/jit',
)
