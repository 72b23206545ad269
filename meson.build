project(
  'wavespan',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++17', 'warning_level=2', 'optimization=2', 'debug=false'],
)

fs = import('fs')
python = import('python').find_installation(pure: false)
package = python.get_install_dir() / 'wavespan'

# Only `wavespan` is importable: a top-level `schemas` would collide with users' own.
foreach folder, target : {
  'tracer': package,
  'schemas': package / 'schemas',
  'exporters': package / 'exporters',
}
  if fs.is_dir(folder)
    install_subdir(
      folder,
      install_dir: target,
      strip_directory: true,
      exclude_directories: ['__pycache__'],
    )
  endif
endforeach

# Sources are found by pattern. `make build` configures again when the set of files changes.
glob = 'import glob, sys; print(*sorted(glob.glob(sys.argv[1], recursive=True)))'
sources = {}
foreach name, pattern : {
  'schemas': 'schemas/**/*.py',
  'collector': 'native/collector/**/*.cpp',
  'encode': 'native/encode/**/*.cpp',
  'encode_api': 'native/encode/*_api.h',
}
  sources += {name: files(run_command(python, '-c', glob, pattern, check: true).stdout().split())}
endforeach

generate = [python, '-B', files('schemas/generate.py')]
schema_header = custom_target(
  output: 'wavespan_schema.h',
  command: [generate, 'header', '@OUTPUT@'],
  depend_files: sources['schemas'],
)
custom_target(
  output: '_categories.py',
  command: [generate, 'categories', '@OUTPUT@'],
  depend_files: sources['schemas'],
  install: true,
  install_dir: package,
  install_tag: 'python-runtime',
)

compile_args = [
  '-DWAVESPAN_VERSION="@0@"'.format(meson.project_version()),
  '-ffunction-sections',
  '-fdata-sections',
]
# A preloaded library loads first, so it must not put an older libstdc++ ahead of ROCm's.
link_args = ['-static-libstdc++', '-static-libgcc', '-Wl,--exclude-libs,ALL,--gc-sections']

if sources['collector'].length() > 0
  exports = meson.current_source_dir() / 'native/collector/exports.map'
  shared_library(
    'wavespan',
    sources['collector'],
    schema_header,
    include_directories: 'native/collector',
    cpp_pch: 'native/collector/precompiled.h',
    # GCC would clear each row with `rep stos`, whose start alone takes longer than the stores.
    cpp_args: compile_args + meson.get_compiler('cpp').get_supported_arguments(
      '-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign',
    ),
    gnu_symbol_visibility: 'inlineshidden',
    # nodelete: the runtime closes its tools while our threads and hooks are still in use.
    link_args: link_args + ['-Wl,-z,nodelete', '-Wl,--version-script=' + exports],
    link_depends: exports,
    dependencies: [dependency('threads'), dependency('dl')],
    install: true,
    install_dir: package / 'lib',
  )
  install_data('native/collector/include/wavespan.h', install_dir: package / 'include')
endif

# Only a container: `attach` copies its code into other processes.
shared_library(
  'wavespan_bootstrap',
  'native/bootstrap/bootstrap.S',
  link_args: ['-nostdlib'],
  install: true,
  install_dir: package / 'lib',
)

if sources['encode'].length() > 0
  shared_library(
    'wavespan_encode',
    sources['encode'],
    schema_header,
    include_directories: 'native/encode',
    cpp_args: compile_args + ['-fvisibility-inlines-hidden', '-fno-semantic-interposition'],
    override_options: ['optimization=3'],  # vectorises the loops over columns
    link_args: link_args + ['-Wl,-Bsymbolic'],
    install: true,
    install_dir: package / 'lib',
  )
  custom_target(
    input: sources['encode_api'],
    output: '_bindings.py',
    command: [python, '-B', files('tools/bindings.py'), '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: package,
    install_tag: 'python-runtime',
  )
endif
