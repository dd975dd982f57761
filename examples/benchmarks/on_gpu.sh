#!/usr/bin/env bash
# The CUDA tests and every benchmark that takes a device. It goes on after a failure, and then ends with status 1.
set -u
cd "$(dirname "$0")/../.."
python -c "import torch; print(torch.cuda.get_device_name(), 'with torch', torch.__version__)" || exit 1
status=0
python -m pytest -q tests/test_cuda.py tests/test_cuda_sweeps.py tests/predictions/test_device.py || status=1
for name in members stacked_checks scoring masks same_seed overhead explainers measures distillation distillation_checks; do
    echo "== $name"
    python "examples/benchmarks/$name.py" --device cuda || status=1
done
exit $status
