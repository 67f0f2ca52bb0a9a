"""`portable` has gained parts since the first release, whose files must go on meaning what they did."""

import re
import shutil
from pathlib import Path

import pytest
from support import tiny_settings

import overnight
from overnight.config import load_settings
from overnight.run import Run

STORED = Path(__file__).parent / "formats/1"
ADDED = (
    "smear|embedding_norm|attention_scale|normuon|warmup_steps|momentum_warmup_ratio|head_weight_decay|z_loss"
    "|residual_lr_ratio|soft_tying"
)


def parts(settings):
    recipe = settings.resolve_recipe()
    return recipe.smear, recipe.embedding_norm, recipe.attention_scale, recipe.normuon


def test_only_a_file_that_an_earlier_release_wrote_means_its_recipe(tmp_path):
    copy = Path(shutil.copy(STORED / "run/config.yaml", tmp_path))
    assert parts(Run(STORED / "run").settings) == parts(load_settings(copy)) == (False, False, 1, False)
    copy.write_text("recipe: portable\nmodel: {layers: 2}\ntraining: {seed: 3}\nslurm: {nodes: 1}")
    assert parts(load_settings(copy)) == (True, True, 1.44, True)
    Run(tmp_path).write_settings(load_settings(copy))
    assert parts(Run(tmp_path).settings) == (True, True, 1.44, True)


def test_a_stored_config_repeats_its_run_without_the_embeddings_decay():
    assert load_settings(STORED / "run/config.yaml").training.embedding_weight_decay == 0


def test_a_run_that_joins_an_earlier_sweep_takes_its_recipe(tmp_path):
    def sweep(seeds):
        settings = tiny_settings(data__vocab_size=None)
        overnight.sweep(STORED / "cache", steps=2, seeds=seeds, out=tmp_path, procs=1, settings=settings)

    sweep(1)
    config = tmp_path / "config.yaml"
    config.write_text(re.sub(rf"(format|  ({ADDED})): .*\n", "", config.read_text()))
    sweep(2)
    runs = [Run(path) for path in sorted(tmp_path.glob("*seed-*"))]
    assert [run.settings.model.smear for run in runs] == [True, False]


@pytest.mark.parametrize(
    "settings",
    [
        {"model.embedding_norm": False},
        {"training.optimizer": "adamw", "training.normuon": True},
        {"recipe": "classic", "training.soft_tying": True},
        {"base": "a/model", "training.soft_tying": True},
        {"training.softmax_samples": 64, "training.soft_tying": True},
        {"base": "a/model", "training.residual_lr_ratio": 0.5},
        {"recipe": "classic", "training.momentum_warmup_ratio": 0.1},
        {"base": "a/model", "training.lora": 4, "training.head_weight_decay": 0.1},
        {"base": "a/model", "training.lora": 4, "training.embedding_weight_decay": 0.1},
        {"recipe": "classic", "training.embedding_weight_decay": 0.1},
    ],
)
def test_a_part_that_could_do_nothing_is_refused(settings):
    with pytest.raises(overnight.OvernightError, match=list(settings)[-1]):
        load_settings(None, settings)
