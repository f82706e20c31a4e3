import subprocess
import sys
from pathlib import Path

import sot.libraries
from sot.libraries import LIBRARIES


def test_the_register_names_each_folder_and_each_has_all_parts():
    root = Path(sot.libraries.__file__).parent
    for part in ("adapter", "standins", "values"):
        assert {path.parent.name for path in root.glob(f"*/{part}.py")} == set(LIBRARIES)


def test_tracing_loads_only_the_adapter_of_the_library_in_use():
    script = "import sys, numpy, sot; sot.trace(lambda x: -x)(numpy.ones(2)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    parts = [name for name in loaded if name.startswith("sot.libraries.") and name.count(".") > 2]
    assert parts == ["sot.libraries.numpy.adapter"]
