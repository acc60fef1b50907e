"""The engine that decodes on the GPU.

`support`, `routing`, `packing`, `survey` and `footer` work on the host. The others import pylibcudf and CuPy.
"""
