# The Python package forces these helpers on. Nothing loads them, and they are much of the compile.
set(LLAMA_BUILD_COMMON OFF)
