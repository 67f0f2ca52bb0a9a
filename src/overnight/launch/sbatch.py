"""The batch script of a Slurm job."""

import math
import os
import re
import shlex
import sys

from overnight import files
from overnight.config import SlurmSettings
from overnight.errors import OvernightError
from overnight.launch import IN_PLACE_VARIABLE
from overnight.launch.place import LOG, LaunchRequest
from overnight.run import Run

# Marks in the run folder. The first is left by a job that failed; the second has a line for each
# job in a row that saved nothing.
FAILED, IDLE = ".job-failed", ".idle-jobs"
STOP_SIGNAL = "USR2"
STARTING = "Starting Slurm job"

_CPUS_PER_GPU = 4
# Guessed: a process with torch, its compiler and the preparing of text, with a GPU and without one.
_GB_PER_GPU, _GB_PER_CPU_JOB, _GB_PER_CPU_PROCESS = 16, 6, 2
# A checkpoint's copy of the weights, two moments and the best weights; on a CPU, training's own as well.
_SAVED_BYTES_PER_PARAMETER, _CPU_BYTES_PER_PARAMETER = 16, 40
# The options and variables with which users ask for these themselves.
_GPU_REQUEST = re.compile(
    r"(--|SBATCH_)(gpus([-_]per[-_]\w+)?=|(gres|tres[-_]per[-_]task)=.*(gpu|shard|mps))", re.I
)
_MEMORY_REQUEST = re.compile(r"(--|SBATCH_)mem([-_]per[-_](cpu|gpu|node))?=", re.I)
_SAVE_AHEAD_SECONDS = 180
# torchrun kills its workers 30 s after a signal, which is too soon to save a large model.
_SECONDS_TO_SAVE = 600
# Beside the directives below, these would break the job or leave `status` unable to find it.
_RESERVED_OPTIONS = {"array", "chdir", "error", "no-requeue", "ntasks", "wait", "wrap"}

_SCRIPT = """\
#!/bin/bash
{directives}

# Written by overnight, for `sbatch` in the run's folder. Each job resumes from the last checkpoint.
cd {folder} || exit
exec >>{log} 2>&1
echo "{starting} $SLURM_JOB_ID"
export OVERNIGHT_HOME={home}
export {in_place}=1  # Train in this job, rather than submit another.
export PYTHONSAFEPATH=1  # Import nothing from the run's folder.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT={seconds_to_save}
rm -f {failed}
checkpoints() {{ ls checkpoints ./*/checkpoints ./*/*/checkpoints 2>/dev/null; }}
saved=$(checkpoints)

{command} &
trainer=$!

save_and_exit() {{ {terminate}; }}
trap 'asked=${{asked:-requeue}}; save_and_exit' USR1 TERM  # The time limit is near, or the job is preempted.
trap 'asked=stop; save_and_exit' {stop_signal}  # overnight stop

# A signal cuts `wait` short.
while kill -0 $trainer 2>/dev/null; do wait $trainer; done
wait $trainer
status=$?

if [ $status = 0 ] || [ "$asked" = stop ]; then exit 0; fi
# Preemption with a grace time signals srun's tasks, and not this script.
case $(squeue --noheader --jobs="$SLURM_JOB_ID" --Format=PreemptTime) in [0-9]*) asked=requeue;; esac
if [ -z "$asked" ]; then touch {failed}; exit $status; fi
# Slurm itself requeues a job that it has taken off its nodes, and a cancelled job must stay cancelled.
[ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)" = RUNNING ] || exit 0

if [ "$(checkpoints)" = "$saved" ]; then echo >>{idle}; else : >{idle}; fi
if [ "$(wc -l <{idle})" -ge 3 ]; then
    echo "Three jobs in a row ended before they could save. Resume with a longer slurm.time."
    touch {failed}
    exit 1
fi
scontrol requeue "$SLURM_JOB_ID" || touch {failed}
"""


def script(request: LaunchRequest, whole_memory: bool = False) -> str:
    slurm = request.settings.slurm
    python, folder = shlex.quote(sys.executable), shlex.quote(str(request.run.path.resolve()))
    resume = '-m overnight resume "$PWD"'
    if (slurm.nodes or 1) == 1:
        # Without srun, which answers the SIGTERM of a preemption by killing its tasks, on some clusters.
        command = f"{python} {resume}" + (f" --procs {request.procs}" if request.procs else "")
        terminate = "kill -TERM $trainer"
    else:
        processes = request.procs or gpus(request) or ("gpu" if uses_gpus(request) else 1)
        command = (
            'srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \\\n'
            f"    {python} -m torch.distributed.run --nnodes={slurm.nodes}"
            f" --nproc-per-node={processes} \\\n"
            '    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID"'
            ' --rdzv-endpoint="$(hostname):$((20000 + SLURM_JOB_ID % 10000))" \\\n'
            f"    {resume}"
        )
        terminate = 'scancel --signal=TERM "$SLURM_JOB_ID"'
    return _SCRIPT.format(
        directives="\n".join(f"#SBATCH {flag}" for flag in flags(request, whole_memory)),
        folder=folder,
        log=LOG,
        starting=STARTING,
        home=shlex.quote(str(files.home())),
        in_place=IN_PLACE_VARIABLE,
        seconds_to_save=_SECONDS_TO_SAVE,
        command=command,
        terminate=terminate,
        stop_signal=STOP_SIGNAL,
        failed=FAILED,
        idle=IDLE,
    )


def gpus(request: LaunchRequest) -> int:
    """Return the GPUs that the script itself asks for on each node."""
    slurm = request.settings.slurm
    if request.settings.training.device == "cpu":
        if slurm.gpus:
            raise OvernightError(
                "With training.device=cpu, the job would hold the GPUs of slurm.gpus and use none.",
                "Give --set slurm.gpus=0 to train on CPUs, or --set training.device=cuda to use the GPUs.",
            )
        return 0
    if slurm.gpus is not None:
        return slurm.gpus
    return 0 if _asks(_GPU_REQUEST, slurm) else request.procs or 1


def uses_gpus(request: LaunchRequest) -> bool:
    settings = request.settings
    return bool(gpus(request)) or (settings.training.device != "cpu" and _asks(_GPU_REQUEST, settings.slurm))


def memory(request: LaunchRequest) -> str | None:
    """Return the host memory to ask for on each node, since a site's default may be too little to load torch."""
    if _asks(_MEMORY_REQUEST, request.settings.slurm):
        return None
    processes, parameters = max(1, request.procs or 0, gpus(request)), _parameters(request)
    if not uses_gpus(request):
        each = _GB_PER_CPU_PROCESS + _CPU_BYTES_PER_PARAMETER * parameters / 2**30
        return f"{_GB_PER_CPU_JOB + round(processes * each)}G"
    saved = 0 if request.settings.training.lora else _SAVED_BYTES_PER_PARAMETER * parameters
    # Each process builds or loads the whole model in fp32 before it moves to its GPU.
    return f"{round(processes * _GB_PER_GPU + (4 * processes * parameters + saved) / 2**30)}G"


def _parameters(request: LaunchRequest) -> int:
    """Count the largest model's. A size that is yet to be chosen is small beside the memory for each GPU."""
    run, model = request.run, request.settings.model
    runs = [each.current for each in ([run] if Run.is_run(run.path) else run.members())]
    known = [record.parameters for each in runs if (record := each.plan or each.base)]
    sizes = [model, *(each.settings.model for each in runs)]
    return max(known or [12 * (size.layers or 0) * (size.width or 0) ** 2 for size in sizes])


def _asks(pattern: re.Pattern[str], slurm: SlurmSettings) -> bool:
    variables = (f"{name}={value}" for name, value in os.environ.items() if value)
    return any(map(pattern.match, [*(slurm.options or []), *variables]))


def flags(request: LaunchRequest, whole_memory: bool = False) -> list[str]:
    """sbatch has its own rules for quotes, so nothing here needs any: the log's path is relative."""
    slurm = request.settings.slurm
    values = {
        "job-name": "overnight-" + re.sub(r"[^\w.-]+", "-", request.run.path.resolve().name, flags=re.ASCII),
        "partition": slurm.partition,
        "account": slurm.account,
        "nodes": slurm.nodes or 1,
        "ntasks-per-node": 1,
        "gpus-per-node": gpus(request),
        "cpus-per-task": slurm.cpus or _usual_cpus(request),
        "mem": "0" if whole_memory else memory(request),
        "time": slurm.time and "{}:{:02}:00".format(*divmod(math.ceil(slurm.time / 60), 60)),
        "signal": f"B:USR1@{_seconds_ahead(slurm)}",
        # Slurm's own remarks, unless it would take the folder's name for a pattern and fail to open the file.
        "output": "/dev/null" if re.search(r"[%\\]", str(request.run.path.resolve())) else LOG,
        "open-mode": "append",
    }
    ours = {name: value for name, value in values.items() if value}
    for option in slurm.options or []:
        if option[2:].partition("=")[0] in {*ours, *_RESERVED_OPTIONS}:
            raise OvernightError(
                f"slurm.options cannot hold {option}: the script settles that itself.",
                "Leave it out, or use the slurm.* setting for it.",
            )
    return [*(f"--{name}={value}" for name, value in ours.items()), "--requeue", *(slurm.options or [])]


def _usual_cpus(request: LaunchRequest) -> int | None:
    """Options that name the CPUs overrule this default."""
    options = request.settings.slurm.options or []
    if any(option.startswith(("--cpus-per-gpu=", "--cpus-per-task=")) for option in options):
        return None
    return _CPUS_PER_GPU * gpus(request) or request.procs


def _seconds_ahead(slurm: SlurmSettings) -> int:
    limit = slurm.time or math.inf
    ahead = slurm.save_ahead or min(_SAVE_AHEAD_SECONDS, limit / 4)
    if ahead >= limit:
        raise OvernightError("slurm.save_ahead leaves none of slurm.time to train in.", "Make it shorter.")
    return math.ceil(ahead)
