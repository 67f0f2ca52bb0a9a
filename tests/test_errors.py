import subprocess
import sys


def test_advice_on_installing_leaves_setuptools_working():
    """`torch.compile` imports it, often after such advice."""
    code = "from overnight.errors import install_command; print(install_command('gguf')); import setuptools"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith('"gguf"\n'), done.stderr
