"""bfloat16 kernels for CPUs with AVX-512 bf16, written in Python and compiled by llvmlite in a fraction of a second."""
