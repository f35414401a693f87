# All that building Tonga needs, without root. The scripts create it in .conda.
name: tonga
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=14
  - binutils
  - sysroot_linux-64=2.28 # the oldest glibc that the wheel runs on
  - cmake>=3.25
  - make
  - ninja
  - pkg-config
  - ccache
  - mlir=21.1
  - jansson
  - libffi
  - libzip
  - sleef
  - python=3.11
  - numpy
  - scipy
  - pip
  - pytest
  # For scripts/build-wheel
  - auditwheel
  - patchelf
  - python-build
  - scikit-build-core>=0.11
