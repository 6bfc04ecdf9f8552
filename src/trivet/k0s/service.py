"""The scripts that set k0s up, start it and remove it. Pure."""

from trivet.k0s import config, etcd
from trivet.k0s.binary import K0S, NEXT, SWAP
from trivet.k0s.drift import Setup
from trivet.k0s.pki import FOLDER
from trivet.spec import Node
from trivet.spec.yamlio import dump
from trivet.ssh.linux import MARK_FILE
from trivet.ssh.script import command, put_file

CONFIG = "/etc/k0s/k0s.yaml"
TOKEN = "/etc/k0s/k0stoken"
_KUBELET_LOGIN = "/var/lib/k0s/kubelet.conf"
_UNITS = "/etc/systemd/system"
_KUBELET_SECONDS = 180

HAS_ETCD_DATA = f"test -d {etcd.DATA}/member"
QUESTIONS = {
    "version": f"{K0S} version",
    "config": f"cat {CONFIG}",
    "controller": f"cat {_UNITS}/k0scontroller.service",
    "worker": f"cat {_UNITS}/k0sworker.service",
    "running": "for each in k0scontroller k0sworker; do systemctl is-active --quiet $each && echo $each; done",
    # Not while the machine boots or goes down, and not where somebody has disabled it.
    "stopped": "systemctl is-system-running | grep -qxE 'running|degraded' && for each in k0scontroller k0sworker; do "
    "systemctl is-enabled --quiet $each && systemctl is-active $each | grep -xE 'inactive|failed'; done",
    "ca": f"cat {FOLDER}/ca.crt",
    "kubeletCa": f"grep certificate-authority-data {_KUBELET_LOGIN}",
    "joined": f"test -s {_KUBELET_LOGIN} && echo yes",
    "etcdData": f"{HAS_ETCD_DATA} && echo yes",
    "etcd": f"{HAS_ETCD_DATA} && {etcd.STATUS}",
    "others": "ls -d /etc/kubernetes/kubelet.conf /var/lib/rancher /var/lib/k0s/db/state.db",
}


def _role(node: Node) -> str:
    return "controller" if node.is_voter else "worker"


def restart(node: Node) -> str:
    return f"systemctl restart k0s{_role(node)}"


def checking(node: Node, setup: Setup, *, is_staged: bool) -> list[str]:
    """Has the k0s that will run judge the config, and replaces nothing."""
    validate = command(NEXT if is_staged else K0S, "config", "validate", "--config", f"{CONFIG}.next")
    return [put_file(f"{CONFIG}.next", dump(setup.config)), f"{validate} >&2"] if node.is_voter else []


def placing(node: Node, *, is_staged: bool) -> list[str]:
    """What `checking` has accepted."""
    return [*([f"mv -f {CONFIG}.next {CONFIG}"] if node.is_voter else []), *(SWAP if is_staged else ())]


def installing(node: Node, setup: Setup, *, with_token: bool = True) -> list[str]:
    """Writes the unit, and leaves a running k0s alone."""
    assert setup.flags is not None
    own = [*([f"--config={CONFIG}"] if node.is_voter else []), *([f"--token-file={TOKEN}"] if with_token else [])]
    flags = [*own, *config.registration_flags(node), *setup.flags]
    return [command(K0S, "install", _role(node), "--force", *flags) + " >&2", "systemctl daemon-reload"]


def founding(node: Node, setup: Setup, dead_token: str) -> list[str]:
    """Only this one start has no token. After it, no reboot and no lost disk makes the node found a cluster."""
    return [
        f"if {HAS_ETCD_DATA}; then exit 0; fi",
        put_file(TOKEN, dead_token),
        *installing(node, setup, with_token=False),
        "started=0",
        f"{restart(node)} || started=$?",
        *installing(node, setup),
        "exit $started",
    ]


def joining(node: Node, setup: Setup, token: str, *, afresh: bool) -> list[str]:
    """Unless `afresh`, a k0s that is trying already goes on, and finds the new token at its next attempt."""
    start = restart(node) if afresh else f"systemctl start k0s{_role(node)}"
    return [put_file(TOKEN, token), *installing(node, setup), start]


def awaiting_kubelet() -> list[str]:
    """A Node stays Ready for a while after its kubelet has gone, so only the machine can tell."""
    return [
        f"deadline=$(($(date +%s) + {_KUBELET_SECONDS}))",
        "until curl -fs --noproxy '*' --max-time 5 -o /dev/null http://127.0.0.1:10248/healthz; do",
        "    if [ $(date +%s) -ge $deadline ]; then",
        f"        echo 'its kubelet is not healthy {_KUBELET_SECONDS} s after the restart' >&2",
        f"        {LAST_WORDS} >&2",
        "        exit 1",
        "    fi",
        "    sleep 0.5",
        "done",
    ]


IS_JOINING = f"systemctl is-active --quiet k0scontroller && find {TOKEN} -mmin -1"
LAST_WORDS = "journalctl -u k0scontroller -u k0sworker -n 2 -o cat --no-pager"

REMOVING = (
    "for each in k0scontroller k0sworker; do",
    f"    if [ -e {_UNITS}/$each.service ]; then systemctl stop $each; fi",
    "done",
    f"if [ -x {K0S} ]; then {K0S} reset >&2; fi",
    f"rm -rf {FOLDER} {CONFIG} {TOKEN} {MARK_FILE}",
    "sync",
    "systemctl reboot",  # k0s leaves its network links and rules behind
)
