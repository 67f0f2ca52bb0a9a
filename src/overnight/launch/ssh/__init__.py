"""Another machine, through the system's OpenSSH. `agent`, `bootstrap` and `supervisor` run over there."""
