#!/usr/bin/env bash
# Installs sot outside the checkout, from a wheel and from a git URL, and runs the example there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$root/examples/normalize.py" .

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$root"
for source in wheels/*.whl "git+file://$root"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/python normalize.py | grep 'graph breaks'
  venv/bin/sot run --trace __main__:normalize --output report.html normalize.py >/dev/null 2>&1
  test -s report.html
  venv/bin/sot gpu-error CUBLAS_STATUS_ALLOC_FAILED >/dev/null
  rm report.html
  venv/bin/pip uninstall --quiet --yes sot-trace
done
