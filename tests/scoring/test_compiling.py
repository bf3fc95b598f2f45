import os
import subprocess
import sys

import pytest

PROGRAM = """
from dhpv.scoring.compiling import compiled

@compiled
def double(number):
    return 2 * number

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.parametrize(("cache_folder", "outputs"), [("cache", ["42 0", "42 1"]), ("install/__pycache__", ["42 0"])])
def test_a_read_only_install_caches_in_the_users_folder_or_not_at_all(tmp_path, cache_folder, outputs):
    (tmp_path / "install").mkdir()
    (tmp_path / "install" / "program.py").write_text(PROGRAM)
    (tmp_path / "install" / "__pycache__").touch()  # a file in a folder's place stops even root from writing there
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / cache_folder), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, tmp_path / "install" / "program.py"]
    assert [subprocess.check_output(command, env=environment, text=True).strip() for _ in outputs] == outputs
