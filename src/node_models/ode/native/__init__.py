"""Native solver steps for a small field, without a C++ compiler.

`export` extracts matrices from the torch model, and the kernels integrate any such matrices.
"""
