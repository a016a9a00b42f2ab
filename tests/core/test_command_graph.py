"""CommandBuffer.to_dot."""

import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import hal


def nodes_of(text):
    return sorted(int(number) for number in re.findall(r"^ +c(\d+) \[", text, re.MULTILINE))


def edges_of(text):
    return [(int(tail), int(head)) for tail, head in re.findall(r"c(\d+) -> c(\d+)", text)]


def test_each_command_is_one_node_and_chains_are_clusters():
    x, y, other = np.ones((3, 5000))
    with hal.device().command_buffer() as commands:
        doubled = commands.apply(np.multiply, x, 2)
        commands.apply(np.add, doubled, doubled, out=y)
        commands.fill(other[:9], 0)
        commands.barrier()
        commands.copy(x[:9], other[:9])
        commands.discard(other)
    text = commands.to_dot()
    assert nodes_of(text) == list(range(6))
    assert edges_of(text) == [(0, 1), (1, 3), (2, 3), (3, 4)]
    (cluster,) = re.findall(r"subgraph.*?}", text, re.DOTALL)
    assert nodes_of(cluster) == [0, 1]
    assert "0: multiply\\n5,000 items" in text


@pytest.mark.parametrize("seed", range(20))
def test_paths_are_exactly_the_conflicts(seed):
    memory = np.zeros(60, np.uint8)
    moves = np.random.default_rng(seed).integers([0, 0, 1], [50, 50, 10], (25, 3)).tolist()
    with hal.device().command_buffer() as commands:
        for move in moves:
            commands.copy(memory, memory, *move)
    written = [set(range(dst, dst + length)) for dst, _, length in moves]
    read = [set(range(src, src + length)) for _, src, length in moves]
    conflicts = {
        (a, b)
        for a, b in itertools.combinations(range(len(moves)), 2)
        if written[a] & (written[b] | read[b]) or read[a] & written[b]
    }
    edges = edges_of(commands.to_dot())
    assert len(edges) == len(set(edges)) and set(edges) <= conflicts
    before = [set() for _ in moves]
    for tail, head in sorted(edges, key=lambda edge: edge[1]):
        before[head] |= before[tail] | {tail}
    assert all(a in before[b] for a, b in conflicts)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_labels_stay_plain_text():
    name = '<b>"a" \\N &lt; }; x -> y'
    with hal.device().command_buffer(label=name) as commands:
        slot = commands.slot(name, 9, np.float32)
        commands.apply(np.sqrt, commands.apply(np.absolute, slot), out=slot)
    drawn = subprocess.run(
        ["dot", "-Tjson"], input=commands.to_dot(), capture_output=True, text=True, check=True
    )
    graph = json.loads(drawn.stdout)
    shown = {step.get("text") for each in (graph, *graph["objects"]) for step in each["_ldraw_"]}
    assert {name, f"reads {name}", f"writes {name}"} <= shown
    assert len(graph["edges"]) == 1


def test_only_a_ready_command_buffer_is_drawn():
    with hal.device().command_buffer() as commands:
        with pytest.raises(hal.FailedPreconditionError, match="end"):
            commands.to_dot()
        assert len(commands) == 0
    assert nodes_of(commands.to_dot()) == []
