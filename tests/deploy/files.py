"""The files in deploy/, as their tools read them."""

import yaml

from tests.server.harness import ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def documents(pattern):
    paths = sorted(DEPLOY.glob(pattern))
    return [document for path in paths for document in yaml.safe_load_all(path.read_text())]
