project(
  'host-hal',
  'c',
  version: run_command(
    'sed', '-n', 's/^__version__ = "\\(.*\\)"/\\1/p', 'hal/__init__.py', check: true,
  ).stdout().strip(),
  meson_version: '>=1.4',
  default_options: ['c_std=gnu11', 'optimization=2', 'debug=false', 'b_ndebug=true'],
)

py = import('python').find_installation(pure: false)

# Sources are found by name, so that none can be left out of a wheel. pip configures anew for each
# build, and so notices a new file.
find = [py, '-c', 'import glob, sys; print(*sorted(f for p in sys.argv[1:] for f in glob.glob(p, recursive=True)))']
modules = run_command(find, 'hal/**/*.pyx', check: true).stdout().split()
declarations = run_command(find, 'hal/**/*.pxd', check: true).stdout().split()
shipped = run_command(
  find, 'hal/**/*.py', 'hal/**/*.pyi', 'hal/**/*.spv', 'hal/include/*.h', 'hal/py.typed',
  check: true,
).stdout().split()
numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

c_names = []
foreach module : modules
  c_names += module.replace('.pyx', '.c').replace('/', '.')
endforeach
translated = custom_target(
  'translated',
  input: modules,
  depend_files: declarations,
  output: c_names + 'module_table.h',
  command: [py, files('scripts/translate.py'), '@OUTDIR@', '@INPUT@'],
)

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  '-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION',
  '-DCYTHON_CLINE_IN_TRACEBACK=0',
  '-fno-plt',
  '-fno-strict-aliasing',
  language: 'c',
)
# glibc otherwise allocates a thread's variables at their first use, and aborts if it cannot.
if meson.get_compiler('c').has_header_symbol('features.h', '__GLIBC__')
  add_project_arguments('-ftls-model=initial-exec', language: 'c')
endif
native = declare_dependency(
  compile_args: ['-isystem', numpy_include],
  include_directories: include_directories('hal/native', 'hal/include'),
  dependencies: [
    py.dependency(),
    dependency('dl'),
    dependency('threads'),
    meson.get_compiler('c').find_library('m'),
  ],
)

# The loops of these modules are vectorized only at -O3.
vectorized_names = ['hal.runtime.casts.c']
vectorized = []
ordinary = [translated[-1]]
foreach i : range(c_names.length())
  if c_names[i] in vectorized_names
    vectorized += translated[i]
  else
    ordinary += translated[i]
  endif
endforeach

# All modules share one file, because opening a hundred would be most of the cost of `import hal`.
py.extension_module(
  '_extensions',
  ordinary,
  link_whole: static_library(
    'vectorized',
    vectorized,
    dependencies: native,
    gnu_symbol_visibility: 'hidden',
    override_options: ['optimization=3'],
  ),
  dependencies: native,
  install: true,
  subdir: 'hal',
)
py.install_sources(shipped, preserve_path: true)
