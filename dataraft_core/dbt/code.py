"""What decides a model's rows apart from its parents: its SQL, the macros and variables in that, and the clock."""

import functools
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_core.dbt.graph import Graph, Node, is_seed, parts
from dataraft_core.definition.address import scrub
from dataraft_core.definition.masking import masked
from dataraft_core.delivery.digest import digest_of

HIDDEN = "***"
_CALL = re.compile(r"(\w+)\s*\(")
_VARIABLE = re.compile(r"""\b(env_var|var|has_var)\s*\(\s*(?:\\?['"]([^'"\\]+)\\?['"]\s*[,)])?""")
"""With no name, the variable is one that only dbt can work out."""
_CLOCK = re.compile(
    r"\b(current_(date|time)\w*|local(time|timestamp)|sys(date|timestamp)|run_started_at|invocation_id)\b"
    r"|\b(now|utcnow|today|getdate|age|ago|get_current_\w+|(clock|statement|transaction)_timestamp)\s*\("
    r"|\b(rand|random|uuid\w*|gen_random_uuid|generate_uuid|nextval)\s*\(|'(now|today|yesterday)'",
    re.IGNORECASE,
)
_ASKS_DATABASE = re.compile(r"\b(run_query|statement)\s*\(")
_ONLY_ASKS_OF_PARENTS = ("dbt_utils",)
_SECRET_NAME = re.compile(r"salt|pepper|(^|_)key$", re.IGNORECASE)
_SECRET_LENGTH = 4
"""A shorter value of an environment variable is found in other text by chance."""
_ONLY_DESCRIBES = ("meta", "docs", "tags", "group")
_DECIDING = ("raw_code", "test_metadata", "constraints", "given", "expect", "overrides")


@dataclass(frozen=True)
class Text:
    """Some code with all the macros that it calls."""

    digest: str
    variables: frozenset[str]
    environment: frozenset[str]
    has_any_variable: bool
    is_volatile: bool
    """It can give other rows although nothing has changed."""


@dataclass(frozen=True)
class Code:
    graph: Graph
    folder: Path
    variables: Mapping[str, Any]
    """Those that dbt is given."""
    defaults: Mapping[str, list[Any]]
    """What the project and its packages set each variable to."""
    _texts: dict[str, Text] = field(default_factory=dict)

    def sql(self, id: str, parents: Sequence[str]) -> str:
        """Return a hash of a model's SQL, configuration and macros, and of the same hashes of its parents."""
        return digest_of([self._text(each).digest for each in self._parts(id)], list(parents))

    def fingerprint(self, id: str) -> str:
        """Return what differs once the model, its tests, or the value of one of their variables does."""
        texts = [self._for_all, *map(self._text, [*self._parts(id), *self.graph.tests_for([id])])]
        given = {name: value for name, value in self.variables.items() if _has_variable(texts, name)}
        environment = {name: os.environ.get(name) for text in texts for name in text.environment}
        place = self.graph.nodes[id].get("relation_name")
        return digest_of([text.digest for text in texts], place, _as_json(given), _as_json(environment))

    def is_volatile(self, id: str) -> bool:
        """Return whether a model or one of its tests reads the clock, or has code that cannot be followed."""
        return any(self._text(each).is_volatile for each in [*self._parts(id), *self.graph.tests_for([id])])

    def names_variable(self, id: str, names: Collection[str]) -> bool:
        return any(self._text(each).variables.intersection(names) for each in self._parts(id))

    def shown_variables(self, id: str, compiled: str) -> dict[str, Any]:
        """Return the given variables that a model uses, with a mask for what may be a secret."""
        texts = [self._text(each) for each in self._parts(id)]
        used = {name: value for name, value in self.variables.items() if _has_variable(texts, name)}
        shown = scrub(used)
        for name, value in used.items():
            is_hashed = isinstance(value, str) and compiled.count(value) > masked(compiled).count(value)
            if is_hashed or _SECRET_NAME.search(name) or any(secret in str(value) for secret in _secrets()):
                shown[name] = HIDDEN
        return shown

    def _parts(self, id: str) -> list[str]:
        inlined = [each for each in self.graph.reads(id, ["ephemeral"]) if self.graph.is_inlined(each)]
        return [id, *sorted(inlined)]

    def _text(self, id: str) -> Text:
        if id not in self._texts:
            node = self.graph.nodes[id]
            settings = {key: value for key, value in node["config"].items() if key not in _ONLY_DESCRIBES}
            code = [_as_json(settings), *(_as_json(node[key]) for key in _DECIDING if node.get(key))]
            if (settings.get("contract") or {}).get("enforced") or settings.get("persist_docs"):
                code.append(_as_json([node.get("columns"), node.get("description")]).encode().hex())
            if is_seed(node):
                code.append(self._seed_digest(node))
            self._texts[id] = self._followed(code, node.get("depends_on", {}).get("macros", ()), node.get("language"))
        return self._texts[id]

    def _seed_digest(self, node: Node) -> str:
        """dbt's own checksum leaves out the content of a large seed."""
        with (self.folder / node["root_path"] / node["original_file_path"]).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _followed(self, code: list[str], macro_ids: Collection[str], language: str | None = None) -> Text:
        """Add to some code the macros that it calls and the defaults of its variables, and then theirs."""
        macros, waiting = self.graph.manifest["macros"], list(code)
        waiting += [f"{macros[id]['name']}(" for id in macro_ids if id in macros]
        found, called, named = set(code), set[str](), set[tuple[str, str]]()
        asks_database = any(map(_ASKS_DATABASE.search, code))
        while waiting:
            text, more = waiting.pop(), []
            for name in {_plain_name(call) for call in _CALL.findall(text)} - called:
                called.add(name)
                for macro in self._own_macros.get(name, ()):
                    more.append(macro["macro_sql"])
                    if macro["package_name"] not in _ONLY_ASKS_OF_PARENTS and _ASKS_DATABASE.search(more[-1]):
                        asks_database = True
            for function, name in set(_VARIABLE.findall(text)) - named:
                named.add((function, name))
                if function != "env_var":
                    more.append(_as_json(self.defaults.get(name) if name else self.defaults))
                    waiting.append(_as_json(self.variables.get(name)))
            found.update(more)
            waiting += more
        variables = frozenset(name for function, name in named if function != "env_var")
        given = [_as_json(self.variables.get(name)) for name in variables]
        reads_clock = any(_CLOCK.search(text.replace("\\n", " ")) for text in [*found, *given])
        return Text(
            digest=digest_of(sorted(found)),
            variables=variables - {""},
            environment=frozenset(name for function, name in named if function == "env_var" and name),
            has_any_variable="" in variables,
            is_volatile=reads_clock or asks_database or language == "python" or ("env_var", "") in named,
        )

    @functools.cached_property
    def _for_all(self) -> Text:
        """The hooks of a build, and the macros that dbt calls by itself."""
        built_in = {_plain_name(macro["name"]) for macro in self.graph.manifest["macros"].values() if _is_dbts(macro)}
        calls = [
            f"{name}("
            for name in self._own_macros
            if name in (*built_in, "ref", "source") or name.startswith(("materialization_", "get_incremental_"))
        ]
        hooks = [node["raw_code"] for node in self.graph.nodes.values() if node["resource_type"] == "operation"]
        return self._followed([self.graph.manifest["metadata"]["dbt_version"], *calls, *hooks], ())

    @functools.cached_property
    def _own_macros(self) -> Mapping[str, list[Node]]:
        """Those of the project and its packages. Any adapter's form of one is under the name by which it is called."""
        found = defaultdict(list)
        for macro in self.graph.manifest["macros"].values():
            if not _is_dbts(macro):
                found[_plain_name(macro["name"])].append(macro)
        return found


def reads_undeclared(graph: Graph, id: str, compiled: str) -> bool:
    """Return whether a model's SQL may read a table or a file other than by `ref` or `source`."""
    declared = {parts(graph.nodes[each])[2].casefold() for each in {id, *graph.reads(id, ["ephemeral"])}}
    try:
        tree = sqlglot.parse_one(compiled, dialect=sqlglot.Dialect.get(graph.adapter))
    except sqlglot.errors.SqlglotError:
        return True
    own = {cte.alias.casefold() for cte in tree.find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        if isinstance(table.this, exp.GenerateSeries | exp.Unnest):
            continue
        if table.name.casefold() not in (declared if table.db else own):
            return True
    return False


def _has_variable(texts: Collection[Text], name: str) -> bool:
    return any(text.has_any_variable or name in text.variables for text in texts)


def _is_dbts(macro: Node) -> bool:
    """Return whether a macro comes with dbt or its adapter, and so changes only with their versions."""
    return macro["package_name"] in ("dbt", "dbt_duckdb", "dbt_postgres")


def _plain_name(macro: str) -> str:
    return macro.rpartition("__")[2]


def _secrets() -> Iterator[str]:
    for name, value in os.environ.items():
        if len(value) >= _SECRET_LENGTH and scrub({name: value}) != {name: value}:
            yield value


def _as_json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str, sort_keys=True, ensure_ascii=False)
