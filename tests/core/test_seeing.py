"""Queue.to_dot and hal.trace."""

import json
import shutil
import subprocess
import threading
from xml.etree import ElementTree

import numpy as np
import pytest

import hal

HOSTILE = 'a"]; x -> y [label="\\N <b>&amp; {|} \u00e9\\'


def render(dot, kind):
    if shutil.which("dot") is None:
        pytest.skip("needs Graphviz")
    return subprocess.run(
        ["dot", f"-T{kind}"], input=dot.encode(), capture_output=True, check=True
    ).stdout


def edges_of(dot):
    """Return the first line of each node's label, and the edges between those."""
    graph = json.loads(render(dot, "json"))
    labels = [node["label"].split("\\n")[0] for node in graph.get("objects", [])]
    return labels, {(labels[edge["tail"]], labels[edge["head"]]) for edge in graph.get("edges", [])}


def test_a_diamond_has_each_node_once():
    device = hal.device()
    gate, (a, b, c) = device.user_event(), np.zeros((3, 8))
    with device.queue(hal.QueueMode.ASYNC_ORDERED) as queue:
        queue.fill(a, 1, wait=[gate])
        queue.copy(b, a)
        queue.copy(c, a)
        queue.apply(np.add, b, c, out=c)
        labels, edges = edges_of(queue.to_dot())
    assert len(labels) == len(set(labels)) == 5
    assert {edge for edge in edges if edge[0].startswith("#")} == {
        ("#1 fill", "#2 copy"),
        ("#1 fill", "#3 copy"),
        ("#2 copy", "#4 add"),
        ("#3 copy", "#4 add"),
    }


def test_a_profiling_queue_also_shows_what_has_run():
    for profile, expected in (False, set()), (True, {("#1 fill", "#2 marker")}):
        queue = hal.device().queue(profile=profile)
        queue.fill(bytearray(4), 1)
        queue.marker().wait()
        assert edges_of(queue.to_dot())[1] == expected


def test_labels_stay_text_in_a_graph():
    device = hal.device()
    with device.command_buffer(label=HOSTILE) as cb:
        cb.fill(bytearray(4), 1)
    queue = device.queue(profile=True, label=HOSTILE)
    queue.submit(cb).wait()
    picture = ElementTree.fromstring(render(queue.to_dot(), "svg"))
    texts = {element.text for element in picture.iterfind(".//{*}text")}
    assert texts == {HOSTILE, f"#1 {HOSTILE}", "COMPLETE"}


def read_trace(path):
    events = json.loads(path.read_text())["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    return lanes, [event for event in events if event["ph"] == "X"]


def test_a_trace_has_a_span_for_each_command_and_a_lane_for_each_thread(tmp_path):
    device, small, large = hal.device(), np.zeros(8), np.zeros(1 << 20)
    with device.command_buffer(label=HOSTILE) as cb:
        cb.update(small[:4], np.ones(4))
        cb.update(small[4:], np.ones(4))
    queue = device.queue()
    hal.copy(small, small)
    with hal.trace(tmp_path / "run.json"):
        hal.fill(small, 1)
        queue.submit(cb)
        queue.apply(np.sqrt, large, out=large)
        queue.call(print).wait()
    hal.copy(small, small)
    lanes, spans = read_trace(tmp_path / "run.json")
    names = [span["name"] for span in spans]
    assert set(names) == {"fill", HOSTILE, "update", "sqrt", "call print"}
    assert names.count("update") == 2
    assert set(lanes) == {span["tid"] for span in spans} and len(lanes) >= 2
    assert lanes[threading.get_native_id()] == threading.current_thread().name
    assert all(span["dur"] >= 0 for span in spans)


def test_a_trace_is_written_after_an_exception_and_does_not_nest(tmp_path):
    with pytest.raises(hal.FailedPreconditionError, match="already"), hal.trace(tmp_path / "outer"):
        hal.fill(bytearray(1), 1)
        hal.trace(tmp_path / "inner").__enter__()
    assert len(read_trace(tmp_path / "outer")[1]) == 1
    assert not (tmp_path / "inner").exists()


def test_a_path_that_cannot_be_written_is_refused_before_the_block(tmp_path):
    with pytest.raises(FileNotFoundError):
        hal.trace(tmp_path / "missing" / "run.json").__enter__()
    with hal.trace(str(tmp_path / "run.json")):
        pass
    assert read_trace(tmp_path / "run.json") == ({}, [])
