import os
import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, importlib, sys
with contextlib.suppress(SystemExit):
    importlib.import_module(sys.argv[1]).main(["--help"])
import torch
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU's OpenMP has the setting")
@pytest.mark.parametrize(
    ("command", "given", "spins"), [("dhpv.cli.main", {}, 5000), ("dhpv.train.rl", {"GOMP_SPINCOUNT": "7"}, 7)]
)
def test_openmp_gets_the_commands_setting_unless_the_user_has_one(command, given, spins, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= given | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", SCRIPT, command], cwd=tmp_path, env=environment, capture_output=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr.decode()
