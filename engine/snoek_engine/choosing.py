"""What `auto` means: the GPU, but only for a model that it is seen to run rightly and faster."""

from statistics import median
from time import perf_counter
from typing import NamedTuple

from snoek_engine.backends import backend_of
from snoek_engine.comparison import relative_error
from snoek_engine.config import BackendType, WorkerConfig
from snoek_engine.devices import load_cupy
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.samples import sample_inputs
from snoek_engine.worker import Worker
from snoek_proto import InvalidInput, Unavailable

TOLERANCES = {"exact": 1e-3, "fast": 3e-2}
LENGTH = 32  # of the sample's variable axes, other than the first
LEAST_GPU_TIME = 100e-6  # seconds; even a tiny model takes half of that on a GPU
WARM_RUNS, TIMED_RUNS = 2, 5


class Choice(NamedTuple):
    backend: BackendType
    reason: str


def fastest_backend(model: Model, config: WorkerConfig | None = None) -> Choice:
    """Try one random request on the CPU and on the GPU. Neither program is kept."""
    config = (config or WorkerConfig()).model_copy(update={"take_over_weights": False})
    try:
        load_cupy()
        return _race(model, config)
    except InvalidInput:
        return Choice(BackendType.CPU, "it refuses random inputs, so the GPU cannot be checked")
    except Exception as error:  # a broken CUDA install must not keep a model from the CPU
        plain = isinstance(error, Unavailable)
        return Choice(
            BackendType.CPU, str(error).rstrip(".") if plain else f"the GPU gave {error!r}"
        )


def _race(model: Model, config: WorkerConfig) -> Choice:
    inputs = sample_inputs(model.inputs, length=LENGTH)
    expected, on_cpu = _trial(model, BackendType.CPU, config, inputs)
    if on_cpu < LEAST_GPU_TIME:
        return Choice(BackendType.CPU, f"it takes only {on_cpu * 1e3:.3f} ms")
    outputs, on_gpu = _trial(model, BackendType.CUDA, config, inputs)
    error = max(map(relative_error, outputs.values(), expected.values()))
    if error > TOLERANCES[config.precision]:
        return Choice(BackendType.CPU, f"the GPU's answers differ by {error:.2g} of their scale")
    times = f"{on_gpu * 1e3:.2f} ms on the GPU, {on_cpu * 1e3:.2f} ms on the CPU"
    return Choice(BackendType.CUDA if on_gpu < on_cpu else BackendType.CPU, times)


def _trial(
    model: Model, kind: BackendType, config: WorkerConfig, inputs: dict[str, Array]
) -> tuple[dict[str, Array], float]:
    times = []
    try:
        with Worker(model, kind, config) as worker:
            for _ in range(WARM_RUNS + TIMED_RUNS):
                start = perf_counter()
                outputs = worker.execute_and_wait(inputs, seed=0)
                times.append(perf_counter() - start)
    finally:
        backend_of(kind, config).forget(model)
    return outputs, median(times[WARM_RUNS:])
