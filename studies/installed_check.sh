#!/usr/bin/env bash
# Installs the wheel with no extras outside the checkout, then from a git URL, and uses each.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
python3 -m venv venv
source venv/bin/activate
git clone -q "$repository" clone
pip wheel -q --no-deps -w dist ./clone
pip install -q -c clone/constraints.txt dist/*.whl
rm -rf clone

use() {
  nas search --space mobile --budget 2M-MACs --time 15s --out "$1/run" --quiet | grep "^best is"
  nas dashboard "$1/run" --html "$1/page.html"
  nas export "$1/run" --out "$1/model"
  (cd "$1/model" && python -c "import model; model.load()")
}
use wheel
nas explore --space plain --budget 2M-MACs --evaluator proxy --trials 12 --quiet | grep "judged by"
echo "{}" > ray_bootstrap_config.yaml  # a second guard against Ray's look-ups
HOME=$PWD nas search --space mobile --budget 2M-MACs --time 30s --ray local --out ray --quiet |
  grep "^best is"
(nas inspect timm:resnet18 2>&1 || true) | grep "pip install"
(nas search --sampler nni-tpe --budget 2M-MACs 2>&1 || true) | grep "pip install"
pip install -q --no-deps --force-reinstall "git+file://$repository"
use git
