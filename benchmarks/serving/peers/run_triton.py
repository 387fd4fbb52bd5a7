"""The Triton server in NVIDIA's PyTriton wheel, whose only backend is Python.

This file both starts it and is the model that the backend loads.
"""

import os
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import peer


class TritonPythonModel:
    def initialize(self, _) -> None:
        import triton_python_backend_utils

        self._triton, self._model = triton_python_backend_utils, peer.Model()

    def execute(self, requests):
        feeds = [{x.name(): x.as_numpy() for x in request.inputs()} for request in requests]
        return [
            self._triton.InferenceResponse([self._triton.Tensor(*item) for item in result.items()])
            for result in self._model.run_all(feeds)
        ]


def configuration() -> str:
    session = peer.Model().session
    lines = ['backend: "python"', f"max_batch_size: {peer.MAX_BATCH}"]
    lines.append("instance_group { count: 1 kind: KIND_CPU }")
    if peer.MAX_BATCH > 1:
        lines.append("dynamic_batching { max_queue_delay_microseconds: 500 }")
    for role, tensors in ("input", session.get_inputs()), ("output", session.get_outputs()):
        lines += [
            f'{role} {{ name: "{x.name}" data_type: TYPE_FP32 dims: {x.shape[1:]} }}'
            for x in tensors
        ]
    return "\n".join(lines)


def main() -> None:
    bundle = Path(distribution("nvidia-pytriton").locate_file("pytriton/tritonserver"))
    model, backend = Path(peer.SCRATCH, "models/model"), Path(peer.SCRATCH, "backends/python")
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(configuration())
    places = [sysconfig.get_path("purelib"), str(Path(__file__).parent)]
    (model / "1/model.py").write_text(
        f"import sys\nsys.path[:0] = {places}\nfrom run_triton import TritonPythonModel\n"
    )
    backend.mkdir(parents=True)
    for file in [*bundle.glob("backends/python/*"), *bundle.glob("python_backend_stubs/3.11/*")]:
        (backend / file.name).symlink_to(file)

    # The backend embeds an interpreter, which must find this environment.
    libraries = sysconfig.get_config_var("LIBDIR"), bundle.parents[1] / "nvidia_pytriton.libs"
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    os.environ.update(PYTHONHOME=sys.base_prefix, AWS_EC2_METADATA_DISABLED="true")
    options = {
        "model-repository": model.parent,
        "backend-directory": backend.parent,
        "http-address": "127.0.0.1",
        "http-port": peer.HTTP_PORT,
        "http-thread-count": 1,  # faster on one core than its default of 8
        "grpc-address": "127.0.0.1",
        "grpc-port": peer.GRPC_PORT,
        **dict.fromkeys(["allow-metrics", "allow-sagemaker", "allow-vertex-ai"], "false"),
    }
    program = bundle / "bin/tritonserver"
    os.execv(program, [program, *(f"--{key}={value}" for key, value in options.items())])


if __name__ == "__main__":
    main()
