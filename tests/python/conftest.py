import os

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")  # for meshes; it is read as JAX starts
