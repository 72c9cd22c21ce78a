"""Cases for every TensorFlow operator, a module a family. test_tensorflow_ops.py runs them."""

import os

# The plain kernels define the right answers. These must be set before TensorFlow loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
