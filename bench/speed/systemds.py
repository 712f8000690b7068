"""SystemDS as a peer, timed inside its own virtual machine once the operands are loaded."""

import importlib.util
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from bench.speed.case import TIME_OUT

# The operands change by a factor each round, so that no result can be reused.
_SCRIPT = """
{reads}
for (round in 1:4) {{
    A = A * 2
    if (sum(A) + sum(B) == 0) {{ print("empty") }}
    start = time()
    if (round > 0) {{ C = {expression} }}
    if (round > 0) {{ taken = time() - start }}
    print("RESULT " + taken + " " + sum(C) / 2^round)
}}
"""


def seconds_of(expression: str, operands: Mapping[str, Any], expected_sum: float) -> float:
    """The best of four rounds of an expression in A and B, whose sum is checked."""
    spec = importlib.util.find_spec("systemds")
    if spec is None or spec.origin is None or not shutil.which("java"):
        raise ImportError
    home = Path(spec.origin).parent
    with tempfile.TemporaryDirectory() as folder:
        for name, matrix in operands.items():
            coo = sp.coo_array(matrix)
            table = np.column_stack([coo.row + 1, coo.col + 1, coo.data])
            np.savetxt(Path(folder, name), table, "%d %d %.17g")
            sizes = {"rows": coo.shape[0], "cols": coo.shape[1], "nnz": coo.nnz, "format": "text"}
            Path(folder, f"{name}.mtd").write_text(json.dumps(sizes))
        reads = "\n".join(f'{name} = read("{name}")' for name in operands)
        Path(folder, "job.dml").write_text(_SCRIPT.format(reads=reads, expression=expression))
        command = ["java", "-Xmx12g", "--add-modules=jdk.incubator.vector", "-cp"]
        command += [f"{home}/SystemDS.jar:{home}/lib/*", "org.apache.sysds.api.DMLScript"]
        try:
            printed = subprocess.run(
                [*command, "-f", "job.dml", "-exec", "singlenode"],
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=TIME_OUT * 0.75,
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"over {TIME_OUT * 0.75:.0f} s") from None
    rounds = np.array(re.findall(r"RESULT (\S+) (\S+)", printed.stdout), float)
    if not len(rounds):
        raise RuntimeError("out of memory" if "OutOfMemoryError" in printed.stderr else "failed")
    seconds = float(rounds[:, 0].min()) * 1e-9
    if not np.allclose(rounds[:, 1], expected_sum, rtol=1e-4):
        raise AssertionError(f"wrong result in {seconds * 1000:,.0f} ms")
    return seconds
