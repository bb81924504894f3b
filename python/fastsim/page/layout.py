"""Places the boxes of a small graph in rows, so that all arrows point down and none passes behind a box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

GAP_ACROSS, GAP_DOWN, MARGIN = 14, 24, 4
PASSES = 4


@dataclass(eq=False)
class Box:
    width: float = 0
    height: float = 0
    sources: list[Box] = field(default_factory=list)
    readers: list[Box] = field(default_factory=list)
    is_waypoint: bool = False
    """Whether it only keeps a lane free for an arrow that crosses its row."""
    x: float = 0
    """Of its middle."""
    top: float = 0


def arrange(boxes: Sequence[Box]) -> tuple[float, float]:
    """Each box comes after its sources, which may become waypoints. Returns the width and height of it all."""
    rows = _rows(boxes)
    for row in rows[::-1]:
        _spread(row, [_below(box) for box in row])
    for _ in range(PASSES):
        for row in rows:
            _spread(row, [fmean(source.x for source in box.sources) if box.sources else box.x for box in row])
        for row in rows[::-1]:
            _spread(row, [_below(box) for box in row])
    everything = [box for row in rows for box in row]
    left, top = min(box.x - box.width / 2 for box in everything) - MARGIN, float(MARGIN)
    for row in rows:
        height = max(box.height for box in row)
        for box in row:
            box.height = height if box.is_waypoint else box.height
            box.x, box.top = box.x - left, top + (height - box.height) / 2
        top += height + GAP_DOWN
    return max(box.x + box.width / 2 for box in everything) + MARGIN, top - GAP_DOWN + MARGIN


def _rows(boxes: Sequence[Box]) -> list[list[Box]]:
    """Each box is as low as its readers allow, which keeps an operand near the node that reads it."""
    level = dict.fromkeys(boxes, 0)
    for box in reversed(boxes):
        for source in box.sources:
            level[source] = max(level[source], level[box] + 1)
    lanes: dict[tuple[Box, int], Box] = {}
    for box in boxes:
        for slot, source in enumerate(box.sources):
            above = source
            for crossed in range(level[source] - 1, level[box], -1):
                above = lanes.setdefault((source, crossed), Box(sources=[above], is_waypoint=True))
                level[above] = crossed
            box.sources[slot] = above
    rows: list[list[Box]] = [[] for _ in range(max(level.values()) + 1)]
    for box, height in level.items():
        rows[-1 - height].append(box)
        for source in box.sources:
            source.readers.append(box)
    return rows


def _below(box: Box) -> float:
    """Above its readers, and a little to the side of the operand that it is."""
    places = (reader.x + reader.sources.index(box) - (len(reader.sources) - 1) / 2 for reader in box.readers)
    return fmean(places) if box.readers else box.x


def _spread(row: list[Box], wishes: list[float]) -> None:
    """As near to the wishes as the widths allow: boxes that would overlap move as one group."""
    wished = dict(zip(row, wishes, strict=True))
    row.sort(key=wished.__getitem__)
    offsets = [*accumulate(((a.width + b.width) / 2 + GAP_ACROSS for a, b in pairwise(row)), initial=0.0)]
    groups: list[list[float]] = []
    for box, offset in zip(row, offsets, strict=True):
        groups.append([wished[box] - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    starts = (fmean(group) for group in groups for _ in group)
    for box, offset, start in zip(row, offsets, starts, strict=True):
        box.x = start + offset
