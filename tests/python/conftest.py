import os

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")  # for meshes; it is read as JAX starts
os.environ.setdefault("TONGA_TARGET", "trn1.32xlarge")  # likewise
