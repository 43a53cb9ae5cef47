import os

# The tests are small and run in parallel, where threaded BLAS only gets in its own way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
