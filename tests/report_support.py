"""Runs whose figures a test makes up."""

import dataclasses
import html
import itertools
import json
import re
import shutil

import numpy as np

from overnight.comparison.folder import SweepFolder, SweepRecord, Trial
from overnight.config import RunConfig, load_settings
from overnight.run import Run


def copy_of(run, destination):
    return Run(shutil.copytree(run, destination, ignore=shutil.ignore_patterns("report.html", "checkpoints")))


def healthy_rows(steps, batch_tokens=256):
    """A loss that falls and levels off, with a batch's usual jitter, and ten evaluations."""
    level = 3 + 3 * np.exp(-20 * np.arange(steps) / steps)
    losses = level + np.random.default_rng(0).normal(0, 0.05, steps)
    rows = []
    for step, loss in enumerate(losses.tolist(), 1):
        row = {"step": step, "tokens": step * batch_tokens, "seconds": step * 0.5, "progress": step / steps}
        row |= {"learning_rate": 0.01, "loss": loss}
        if step % 10 == 0 or step == 1:
            row |= {"grad_norm": 1.0, "tokens_per_second": 512.0, "mfu": 0.3, "data_wait": 0.01}
        if step % (steps // 10) == 0 or step == 1:
            row |= {"valid_loss": level[step - 1], "valid_bits_per_byte": 2.0, "sample": f"sample {step}."}
        rows.append(row)
    return rows


def write_rows(run, rows, mode="w"):
    with run.metrics_path.open(mode) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def drawn(page):
    """The numbers that a page hands to its script."""
    text = page.read_text("utf-8").partition('<script id="drawn" type="application/json">')[2]
    return json.loads(text.partition("</script>")[0])


def table_rows(page):
    """The cells of every table's rows, by their headings."""
    rows = re.findall(r"<tr><th>([^<]*)</th><td>(.*?)</td></tr>", written(page), re.DOTALL)
    return {html.unescape(heading): html.unescape(cells).split("</td><td>") for heading, cells in rows}


def written(page):
    """A page without its scripts."""
    return page.read_bytes().decode().partition("<script")[0]


def made_up_sweep(trained, path, widths, budgets, seeds):
    """Copies of one run, with scores that follow a law of size and tokens, and curves that end at them."""
    noise, trials, model = np.random.default_rng(0), [], Run(trained)
    for width, steps, seed in itertools.product(widths, budgets, range(seeds)):
        trials.append(
            Trial(f"w{width}-s{steps}-seed{seed}", {"model.width": width, "budget.steps": steps}, seed)
        )
        changes = trials[-1].settings | {"training.seed": seed, "model.ffn_width": 4 * width}
        run, size = (
            Run.create(path / trials[-1].name, load_settings(model.config_path, changes)),
            24 * width**2,
        )
        shutil.copyfile(model.tokenizer_path, run.tokenizer_path)
        counted = RunConfig.of(run.settings, model.plan.vocab_size).model.parameters
        run.write_plan(dataclasses.replace(model.plan, parameters=counted))
        score = 1 + 20 / size**0.3 + 30 / (256 * steps) ** 0.3 + noise.normal(0, 0.01)
        rows = healthy_rows(steps)
        for row in rows:
            row["loss"] += score - 3 + 1 - row["progress"]
            if "valid_loss" in row:
                row["valid_loss"] = row["valid_bits_per_byte"] = (
                    row["valid_loss"] + score - 2 - row["progress"]
                )
        write_rows(run, rows)
        figures = {"steps": steps, "tokens": 256 * steps, "parameters": size, "valid_bits_per_byte": score}
        run.write_result(dataclasses.replace(model.result, **figures))
    SweepFolder(path).write(SweepRecord({}, ["model.width", "budget.steps"], trials))
    return path
