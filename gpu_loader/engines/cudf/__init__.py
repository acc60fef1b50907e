"""The engine that decodes on the GPU. Its modules import pylibcudf and CuPy; `support` needs neither."""
