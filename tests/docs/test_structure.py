"""What docs/architecture.md promises of the package's shape."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import bigsubspace


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("bigsubspace", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_two_classes_share_a_name():
    files = Path(bigsubspace.__file__).parent.rglob("*.py")
    names = (name for file in files for name in re.findall(r"(?m)^class (\w+)", file.read_text()))
    assert [name for name, count in Counter(names).items() if count > 1] == []
