"""Say what is in some pictures.

snoek serve resnet50/    # model.onnx, preprocessor_config.json and config.json
python examples/classify_images.py cat.jpg rocket.png
"""

import argparse
from pathlib import Path

from snoek_client import Client

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("pictures", nargs="+", type=Path)
parser.add_argument("--model", default="resnet50")
parser.add_argument("--server", default="localhost:8001")
options = parser.parse_args()

with Client(options.server) as client:
    requests = ({"image": path.read_bytes()} for path in options.pictures)
    replies = client.map(options.model, requests, classification=3)
    for path, outputs in zip(options.pictures, replies, strict=True):
        print(path)
        for best in outputs["logits"][0]:
            score, _, label = best.decode().split(":", 2)
            print(f"  {float(score):7.2f}  {label}")
