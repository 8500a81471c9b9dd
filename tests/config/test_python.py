import pytest
from support import file

import dataraft_core as dr

HEADER = "import dataraft_core as dr"


def test_a_file_imports_its_neighbours_and_gives_its_whole_graph():
    file("team/shared_parts.py", HEADER, "def base(): return dr.Product('base', 'a.csv')")
    path = file(
        "team/json.py",
        HEADER,
        "from shared_parts import base",
        "top = dr.Product('top', base())",
        "more = [dr.Product(name, top) for name in ('north', 'south')]",
        "rows = dr.Metric('rows', 'count(*)', top)",
    )
    project = dr.load_project(path)
    assert (list(project.products), list(project.metrics)) == (["base", "top", "north", "south"], ["rows"])
    assert project.product("top").primary == dr.Lake("lake")


def test_a_module():
    file("pipelines_pkg/__init__.py"), file("pipelines_pkg/names.py", "ID = 'orders'")
    file("pipelines_pkg/all.py", HEADER, "from .names import ID", "p = dr.Product(ID, 'a.csv')")
    assert dr.load_project("pipelines_pkg.all").product().id == "orders"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("p = dr.Product('a b')", r"p.py, line 2: Product id: 'a b' is not a valid name"),
        ("p = Produkt()", r"p.py, line 2: NameError: name 'Produkt' is not defined"),
        ("p = (", r"p.py, line 2: SyntaxError"),
        ("int('hunter2')", r"p.py, line 2: it raised ValueError.$"),
        ("", "has no Product"),
        ("a, b = dr.Product('p', 'a.csv'), dr.Product('p', 'b.csv')", "Two different products"),
    ],
)
def test_mistakes(code, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.load_project(file("p.py", HEADER, code))
