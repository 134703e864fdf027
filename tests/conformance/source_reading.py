"""Facts about a vLLM release from its syntax trees.

`PYTHONPATH=e2e:tests .venv/bin/python -m conformance.source_reading` writes the record anew.
"""

import ast
import configparser
import tomllib
from functools import cache

from real_vllm.sources import ensure_source
from vllm_rules.record import RELEASES, write_record


@cache
def text(version, pattern):
    """The files under vllm/ that match, as one. Patterns follow code that moves."""
    paths = sorted((ensure_source(version) / "vllm").glob(pattern))
    return "\n".join(path.read_text() for path in paths)


@cache
def nodes(version, *patterns):
    trees = [ast.parse(text(version, pattern)) for pattern in patterns]
    return [node for tree in trees for node in ast.walk(tree)]


def commands(version):
    """Each command and its function, as a source archive or a wheel declares them."""
    source = ensure_source(version)
    if (project := source / "pyproject.toml").exists():
        return tomllib.loads(project.read_text())["project"]["scripts"]
    entry_points = configparser.ConfigParser()
    entry_points.read(source.glob("*.dist-info/entry_points.txt"))
    return entry_points["console_scripts"]


def named(tree_nodes, name):
    """The one class or function of that name."""
    kinds = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
    (found,) = (node for node in tree_nodes if isinstance(node, kinds) and node.name == name)
    return found


def assigned(tree_nodes, name):
    """The expressions that are assigned to a name."""
    return [
        node.value
        for node in tree_nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        if ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target) == name
    ]


def constants(tree_nodes, kind=str):
    return [n.value for n in tree_nodes if isinstance(n, ast.Constant) and type(n.value) is kind]


def config_nodes(version):
    return nodes(version, "config.py", "config/__init__.py", "config/model.py", "config/cache.py")


def option_names(version):
    """For each option of `vllm serve`, its names. Generated --no- forms are left out."""
    tree_nodes = nodes(version, "engine/arg_utils.py", "entrypoints/**/cli_args.py")
    options = [
        tuple(constants(node.args))
        for node in tree_nodes
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument"
    ]
    for node in tree_nodes:
        if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
            fields = (field.target.id for field in node.body if isinstance(field, ast.AnnAssign))
            options += [(f"--{field.replace('_', '-')}",) for field in fields]
    return [names for names in options if names]


def choices(tree_nodes, name):
    (literal,) = assigned(tree_nodes, name)
    return constants(ast.walk(literal))


def accepted(version):
    """What `vllm serve` takes, as entries such as --port and --dtype=float16."""
    quantization = nodes(version, "model_executor/layers/quantization/__init__.py")
    values_by_flag = {
        "--dtype": choices(config_nodes(version), "ModelDType"),
        "--kv-cache-dtype": choices(config_nodes(version), "CacheDType"),
        "--quantization": choices(quantization, "QuantizationMethods"),
    }
    return {name for names in option_names(version) for name in names} | {
        f"{flag}={value}" for flag, values in values_by_flag.items() for value in values
    }


if __name__ == "__main__":
    write_record({version: accepted(version) for version in RELEASES})
