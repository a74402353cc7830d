"""The benchmark on a GPU: bfloat16, with every contestant replayed as a CUDA graph."""
