"""The change to the model in docs/architecture.md, applied to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import tiny_settings

import overnight

pytestmark = pytest.mark.slow

USE_IT = """
import json, signal, sys
from pathlib import Path
import overnight, pytest
from overnight.errors import Stopped
from safetensors.torch import load_file

text, older, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])

class Stopper(overnight.Reporter):
    def info(self, message):
        if "step 10:" in message:
            signal.raise_signal(signal.SIGTERM)

calm = overnight.train(text, steps=20, out="calm", settings=settings)
assert "layer_scale: 0.1" in Path("calm/config.yaml").read_text()
assert (load_file("calm/model.safetensors")["blocks.1.scale"] != 0.1).all()

with pytest.raises(Stopped):
    overnight.train(text, steps=20, out="cut", settings=settings, reporter=Stopper())
assert overnight.status("cut").steps == 10
overnight.resume("cut")
assert Path("cut/model.safetensors").read_bytes() == Path("calm/model.safetensors").read_bytes()

score = overnight.load("calm").score(Path("valid.txt").read_text())
assert score.loss == pytest.approx(calm.valid_loss, rel=1e-5)
tuned = overnight.train(text, base="calm", steps=1, out="tuned", valid="valid.txt")
assert tuned.valid_bits_per_byte_before == pytest.approx(calm.valid_bits_per_byte, rel=0.01)

for destination in ({"hf": "exported"}, {"gguf": "exported"}):
    with pytest.raises(overnight.OvernightError, match=r"Neither.*(blocks.0.scale|layer_scale)"):
        overnight.export_model("calm", **destination)
assert not Path("exported").exists()
overnight.export_model(older, hf="older")
"""


def test_the_worked_example_trains_resumes_and_scores_and_is_not_exported(corpus, trained_run, tmp_path):
    package = shutil.copytree(Path(overnight.__file__).parent, tmp_path / "changed/overnight")
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
    for hunk in re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].split("--- ")[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        file, old = package / name.strip(), "".join(line[1:] for line in lines if line[0] == " ")
        source = file.read_text("utf-8")
        assert source.count(old) == 1, old
        file.write_text(source.replace(old, "".join(line[1:] for line in lines)), "utf-8")
    (tmp_path / "valid.txt").write_text("The cook sold the map at noon.")
    settings = tiny_settings(model__layer_scale=0.1, data__valid="valid.txt", training__eval_every=5)
    done = subprocess.run(
        [sys.executable, "-c", USE_IT, corpus, trained_run, json.dumps(settings)],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
