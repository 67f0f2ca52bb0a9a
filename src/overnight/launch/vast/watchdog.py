"""The script that ends the charge when no one else does, and how we talk to it.

The service runs it at every start of the container. It holds only the instance's own key. It measures
spans of time, so the host's clock need not agree with ours.
"""

import shlex

from overnight.launch.ssh.host import Host
from overnight.launch.vast.client import service_url
from overnight.planning.rental import Terms

IDLE_SECONDS = 600
"""How long it waits for a fetch, once there is no training."""

# No answer is believed: it asks until it is dead. A failed sum would end the shell, hence `number`.
# So would `: > FILE` on a full disk, hence `touch`.
# Unless it stopped the instance itself, it may have died early, so its count gives way to one that is too high.
_SCRIPT = """\
work="${{HOME:-/root}}/{label}"
mkdir -p "$work.watchdog"
touch "${{HOME:-/root}}/.no_auto_tmux"
(
trap '' HUP
cd "$work.watchdog"
ask() {{
  curl -fsS -m 20 -o /dev/null -X "$1" ${{2:+-d "$2"}} -H 'Content-Type: application/json' \\
    -H "Authorization: Bearer $CONTAINER_API_KEY" {url}"/api/v0/instances/$CONTAINER_ID/"
}}
number() {{ n=; read -r n < "$1"; case $n in ''|0?*|*[!0-9]*) n=0;; esac; }}
began=$(date +%s); seen=$began
if [ -e armed ]
then restarted=yes; number ran; before=$n; until=$((began + {restart_seconds}))
  [ -e stopping ] || before=999999999; rm -f lease stopping
else restarted=; before=0; until=$((began + {first_seconds})); touch disposable
fi
while :; do
  now=$(date +%s)
  echo $((before + now - began)) > ran
  [ -e armed ] || {{ ask GET && touch armed; }}
  if [ -e lease ]; then number lease; rm -f lease; until=$((now + n)); seen=$now; fi
  if [ -e "$work/fetching" ]; then rm -f "$work/fetching"; seen=$now; fi
  if [ ! -e "$work/ended" ] && [ -z "$restarted" ]; then
    if [ -e disposable ] || [ -e "$work/supervisor.pid" ]; then seen=$now; fi
  fi
  if [ $now -ge $until ] || [ $now -ge $((seen + {idle_seconds})) ]; then
    if [ -e disposable ]; then ask DELETE '{{}}'; sleep 20; ask DELETE '{{}}'; fi
    touch stopping; ask PUT '{{"state": "stopped"}}'
  fi
  sleep 20
done
) < /dev/null >> "$work.watchdog/log" 2>&1 &
"""


def onstart(label: str, first_seconds: float, terms: Terms) -> str:
    return _SCRIPT.format(
        label=label,
        url=shlex.quote(service_url()),
        first_seconds=int(first_seconds),
        restart_seconds=int(terms.restart_seconds),
        idle_seconds=IDLE_SECONDS,
    )


def read_state(host: Host, label: str) -> tuple[str, float | None]:
    """Return the run's folder, and the most seconds that it has run: None until the watchdog is armed."""
    script = f'echo "$HOME"; cd "$HOME/{label}.watchdog" && [ -e armed ] && cat ran; true'
    home, _, ran = host.run(script, timeout=30).strip().partition("\n")
    return f"{home}/{label}", float(ran) if ran.isdecimal() else None


def set_lease(host: Host, label: str, lease: float, keep: bool) -> None:
    """At the end of its lease the instance stops if it has something to `keep`, and is destroyed if not."""
    steps = [f'cd "$HOME/{label}.watchdog"', "rm -f disposable" if keep else "touch disposable"]
    steps += [f"echo {int(lease)} > lease.new", "mv lease.new lease"]
    host.run(" && ".join(steps), timeout=30)
