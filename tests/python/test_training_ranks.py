"""Training in several processes, under each launcher."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training_support import perceptron, perceptron_batches

from transom import Adam, TrainingSession

# Shared memory is enough for one machine, and the launchers' own messages stay on the loopback interface.
OPEN_MPI = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
OPEN_MPI += ["--mca", "oob_tcp_if_include", "lo"]
MPICH = ["mpirun.mpich", "-launcher", "fork", "-iface", "lo", "-genv", "UCX_TLS", "self,posix"]
LAUNCHERS = [
    pytest.param(OPEN_MPI, id="Open MPI"),
    pytest.param(MPICH, id="MPICH", marks=pytest.mark.skipif(not shutil.which(MPICH[0]), reason="needs MPICH")),
]

RANK = """
import atexit, ctypes, os, sys
import numpy as np
import transom

folder, start, fate = sys.argv[1:]
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
exec(start)
data = np.load(f"{folder}/data.npz")
session = transom.TrainingSession(f"{folder}/model{rank}.onnx", "cross_entropy", transom.Adam(0.05), clip_norm=0.5)
assert (session.rank, session.world_size) == (rank, 2)
for x, target in zip(data["x"], data["target"]):
    share = slice(0, 1 + session.steps % 3) if rank == 0 else slice(1 + session.steps % 3, None)
    session.step(x[share], target[share])
    session.save_checkpoint(f"{folder}/checkpoint.onnx")
    if rank == 1 and session.steps == 3:
        exec(fate)
np.savez(f"{folder}/weights{rank}.npz", **session.weights)
"""
# What importing mpi4py does.
STARTS_MPI = """
library = "libmpi.40.dylib" if sys.platform == "darwin" else "libmpi.so.40"
mpi = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
atexit.register(mpi.MPI_Finalize)
"""


def run_two_ranks(launcher, folder, batches, fate="pass", start="pass"):
    """Each rank has other weights in its file, and an uneven share. The second runs `fate` after its third step."""
    for rank in range(2):
        (folder / f"model{rank}.onnx").write_bytes(perceptron(rank))
    np.savez(folder / "data.npz", x=[x for x, _ in batches], target=[target for _, target in batches])
    command = [*launcher, "-n", "2", sys.executable, "-c", RANK, folder, start, fate]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_ranks_give_the_weights_of_one_process_on_the_whole_batch(launcher, tmp_path):
    batches = perceptron_batches(10)
    job = run_two_ranks(launcher, tmp_path, batches)
    assert job.returncode == 0, job.stderr
    alone = TrainingSession(perceptron(), "cross_entropy", Adam(0.05), clip_norm=0.5)
    alone.fit(batches)
    first, second = (np.load(tmp_path / f"weights{rank}.npz") for rank in range(2))
    for name, weight in alone.weights.items():
        np.testing.assert_array_equal(first[name], second[name])
        np.testing.assert_allclose(first[name], weight, rtol=0, atol=1e-5)
    assert sys.platform != "linux" or "libmpi" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("fate", ["os.kill(os.getpid(), 9)", "raise ValueError", "sys.exit(0)"])
def test_a_rank_that_dies_ends_the_job_with_the_last_checkpoint_whole(launcher, fate, tmp_path):
    assert run_two_ranks(launcher, tmp_path, perceptron_batches(10), fate).returncode != 0
    session = TrainingSession(perceptron(), "cross_entropy", Adam(0.05))
    session.load_checkpoint(tmp_path / "checkpoint.onnx")
    assert session.steps in (2, 3)


@pytest.mark.parametrize("fate", ["pass", "sys.exit(0)"])
def test_a_program_may_start_and_finalize_mpi_itself(fate, tmp_path):
    job = run_two_ranks(OPEN_MPI, tmp_path, perceptron_batches(10), fate, STARTS_MPI)
    assert (job.returncode == 0) if fate == "pass" else "another MPI rank has ended" in job.stderr, job.stderr


def world_size_with(tmp_path, **variables):
    (tmp_path / "m.onnx").write_bytes(perceptron())
    script = "import sys, transom; print(transom.TrainingSession(sys.argv[1], 'mse', transom.SGD(1)).world_size)"
    command = [sys.executable, "-c", script, tmp_path / "m.onnx"]
    job = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60, check=False)
    return job.stdout + job.stderr


@pytest.mark.parametrize(
    "variables", [{"SLURM_STEP_NUM_TASKS": "4"}, {"PMI_SIZE": "4"}, {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4"}]
)
def test_tasks_that_cannot_reach_each_other_do_not_train_alone_unless_told_to(variables, tmp_path):
    assert "started 4 processes without MPI" in world_size_with(tmp_path, **variables)
    assert world_size_with(tmp_path, **variables, TRANSOM_MPI="off") == "1\n"


def test_a_library_that_cannot_be_loaded_is_named(tmp_path):
    said = world_size_with(tmp_path, OMPI_COMM_WORLD_SIZE="2", TRANSOM_MPI=str(tmp_path / "libmpi.so"))
    assert "libmpi.so can be loaded; set TRANSOM_MPI" in said
