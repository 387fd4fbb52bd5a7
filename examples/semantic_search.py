"""Find the passages that mean most nearly what a query does.

snoek serve hf://Xenova/all-MiniLM-L6-v2
python examples/semantic_search.py "my parcel never came"
"""

import argparse

from snoek_client import Client

PASSAGES = [
    "Reset your password.",
    "Track a late delivery.",
    "Change your card details.",
    "Return a damaged item.",
    "Close your account.",
]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("query")
parser.add_argument("--model", default="all-MiniLM-L6-v2")
parser.add_argument("--server", default="localhost:8001")
options = parser.parse_args()

with Client(options.server) as client:
    outputs = client.infer(options.model, {"text": [options.query, *PASSAGES]}, outputs="embedding")

query, passages = outputs["embedding"][0], outputs["embedding"][1:]
for score, passage in sorted(zip(passages @ query, PASSAGES, strict=True), reverse=True)[:3]:
    print(f"{score:.3f}  {passage}")
