"""SIGKILL the node, or one of its processes, at seeded moments: python -m benchmarks.faults [--kills N]

Each round pushes a series with two targets, and kills in the middle of receiving, converting or sending it.
"""

import argparse
import hashlib
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from tests.support.node import SHARPEN, Node, made_from, make_series, source_uid
from tests.support.peers import scripted_pacs

VICTIMS = ("every process", "main process", "receiver", "worker", "sender")
PHASES = ("receiving", "converting", "sending")
TARGETS = ["sharp", {"beta": 0.5}]
IMAGES = 20


@dataclass
class Tally:
    kills: Counter
    acknowledged: int
    offered: int
    lost: int  # acknowledged images that lack a derived image for some target
    ambiguous: int  # sources and targets with two different derived images
    stray_files: int


class Round:
    def __init__(self, node, pacs, seed):
        self.node, self.pacs = node, pacs
        self.images = make_series(IMAGES, size=128, seed=seed)
        self.uids = dict(
            zip(node.save(self.images), (image.SOPInstanceUID for image in self.images), strict=True)
        )
        self.acknowledged = set()

    def push(self, files):
        for outcome in self.node.send(files):
            if outcome.delivered:
                self.acknowledged.add(self.uids[outcome.path])
            time.sleep(0.003)  # a scanner's pace, so that there is a middle to kill in

    def progress(self, phase):
        if phase == "receiving":
            return len(self.acknowledged)
        if phase == "converting":
            return len(self.node.audit("converted", of=self.images)) + IMAGES // 2
        return len(made_from(self.pacs.offered[-4 * IMAGES :], self.images))


def kill_once(node, pacs, victim, phase, chance):
    this = Round(node, pacs, chance.getrandbits(32))
    pusher = threading.Thread(target=this.push, args=(list(this.uids),))
    pusher.start()
    moment = chance.randint(1, IMAGES // 2) if phase != "converting" else IMAGES // 2 + 1
    node.wait_for(lambda: this.progress(phase) >= moment, phase)
    time.sleep(chance.uniform(0, 0.02))
    if victim in VICTIMS[:2]:
        node.kill(alone=victim == "main process")
        node.start()
    else:
        node.kill_child(victim)
        node.wait_for(lambda: node.status()["ready"])
    pusher.join()
    # Senders differ: some give up, some go on from the failure, and some start the series again.
    rest = [file for file, uid in this.uids.items() if uid not in this.acknowledged]
    this.push(chance.choice([[], rest, list(this.uids)]))
    return this.acknowledged


def run_kills(home, kills, seed):
    chance, made, acknowledged = random.Random(seed), Counter(), set()
    rules = [SHARPEN | {"convert_to": TARGETS}]
    with scripted_pacs() as pacs, Node(home, {"pacs": pacs.port}, rules=rules, quiet_seconds=0.1) as node:
        while made.total() < kills:
            for victim in chance.sample(VICTIMS, min(len(VICTIMS), kills - made.total())):
                phase = chance.choice(PHASES)
                acknowledged |= kill_once(node, pacs, victim, phase, chance)
                made[victim, phase] += 1
        node.settle()
        node.command("audit", "verify")
        node.edit(node={"retention": "0s"})
        node.wait_for(lambda: len(node.audit("removed")) >= kills, "retention")
        stray = len(list(node.folder.root.rglob("*.dcm"))) + len(list(node.folder.root.rglob("*.part")))

    versions = defaultdict(lambda: defaultdict(set))
    for image in pacs.offered:
        content = (image.SOPInstanceUID, image.SeriesInstanceUID, hashlib.sha256(image.PixelData).digest())
        versions[source_uid(image)][image.ConvolutionKernel].add(content)
    lost = sum(len(versions[uid]) != len(TARGETS) for uid in acknowledged)
    ambiguous = sum(len(found) > 1 for targets in versions.values() for found in targets.values())
    return Tally(made, len(acknowledged), len(pacs.offered), lost, ambiguous, stray)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        tally = run_kills(Path(home), options.kills, options.seed)
    print(f"{'killed while':<16}", *(f"{phase:>11}" for phase in PHASES))
    for victim in VICTIMS:
        print(f"{victim:<16}", *(f"{tally.kills[victim, phase]:>11}" for phase in PHASES))
    print(f"images acknowledged            {tally.acknowledged:>6}")
    print(f"derived images sent, with repeats {tally.offered:>3}")
    print(f"lost                           {tally.lost:>6}")
    print(f"two different derived images   {tally.ambiguous:>6}")
    print(f"files left after retention     {tally.stray_files:>6}")
    sys.exit(bool(tally.lost or tally.ambiguous or tally.stray_files))


if __name__ == "__main__":
    main()
