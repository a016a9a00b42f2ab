project(
  'host-hal',
  'c', 'cython',
  version: '0.1.0',
  meson_version: '>=1.4',
  default_options: ['c_std=gnu11', 'optimization=2', 'debug=false'],
)

py = import('python').find_installation(pure: false)

add_project_arguments(
  '-I', meson.project_source_root(),
  '-Xlanguage_level=3',
  '-Xallow_none_for_extension_args=False',
  '-Xauto_pickle=False',
  # Built-in functions and method descriptors are the calls that CPython specializes.
  '-Xbinding=False',
  '-Xcdivision=True',
  '-Xembedsignature=True',
  '-Xembedsignature.format=clinic',
  '-Xfreethreading_compatible=True',
  language: 'cython',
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

numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

native = declare_dependency(
  compile_args: ['-isystem', numpy_include],
  include_directories: include_directories('hal/native', 'hal/include'),
  dependencies: [dependency('threads'), meson.get_compiler('c').find_library('m')],
)

subdir('hal')
