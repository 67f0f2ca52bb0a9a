"""Runs whose figures a test makes up."""

import html
import json
import re
import shutil

import numpy as np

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
    rows = re.findall(r"<tr><th>(.*?)</th><td>(.*?)</td></tr>", written(page), re.DOTALL)
    return {html.unescape(heading): html.unescape(cells).split("</td><td>") for heading, cells in rows}


def written(page):
    """A page without its scripts."""
    return page.read_bytes().decode().partition("<script")[0]
