import os
import platform
import statistics
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME places the user's cache on Linux only")
def test_compiled_code_is_kept_in_the_user_s_cache(tmp_path):
    program = (
        "import jax; from rotax import tune_process; tune_process(); "
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0); jax.jit(lambda x: x + 1)(1)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    subprocess.run([sys.executable, "-c", program], env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.glob("rotax/compiled/*/jit_*"))


PAGE_FAULTS_OF_EACH_CALL = """
import resource, jax
from rotax import tune_process

tune_process(training=True)
rows = jax.numpy.ones((6000, 2))
with_144_megabytes_of_scratch = jax.jit(lambda rows: jax.lax.optimization_barrier(rows @ rows.T)[::1000, ::1000])
for _ in range(20):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with_144_megabytes_of_scratch(rows).block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left as they are")
def test_steps_reuse_their_scratch_memory():
    printed = subprocess.check_output([sys.executable, "-c", PAGE_FAULTS_OF_EACH_CALL], text=True)
    assert statistics.median(map(int, printed.split())) < 10
