#!/bin/sh
# Checks the GPU path against the CPU's, then times it. In the clone: benchmarks/gpu.sh --data-dir DIR
# It needs neither Ray nor MLflow: pip install torch transformers pyarrow pydantic chardet xxhash pytest hypothesis psutil
set -eu
python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "There is no GPU that torch can use.")'
python -m pytest tests/training/test_gpu.py tests/training/test_ddp.py
python -m benchmarks.compare train-graphs --profile "$@"
