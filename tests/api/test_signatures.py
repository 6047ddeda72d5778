import ast
import doctest
import inspect
import re
import typing

import pytest

import sparkrel
from sparkrel.cli.commands import COMMANDS


@pytest.fixture(params=COMMANDS)
def command(request):
    _, needed, optional = COMMANDS[request.param]
    return getattr(sparkrel, request.param.replace("-", "_")), {*needed.split(), *optional.split()}


def test_a_function_has_its_commands_flags_as_typed_parameters(command):
    function, flags = command
    expected = flags | {"config", "settings", "spark"}
    assert inspect.signature(function).parameters.keys() == expected
    assert typing.get_type_hints(function).keys() == expected | {"return"}
    assert function.__name__ in sparkrel.__all__


def test_a_docstring_explains_each_parameter_and_has_an_example_that_fits_the_signature(command):
    function, signature = command[0], inspect.signature(command[0])
    arguments, _, _, example = re.split(r"\n(?:Args|Returns|Raises|Example):\n", inspect.getdoc(function))[1:]
    assert re.findall(r"(?m)^    (\w+): ", arguments) == list(signature.parameters)
    (source,) = doctest.DocTestParser().get_examples(example)
    calls = (node for node in ast.walk(ast.parse(source.source)) if isinstance(node, ast.Call))
    (call,) = (node for node in calls if ast.unparse(node.func) == f"sparkrel.{function.__name__}")
    signature.bind(*call.args, **{keyword.arg: keyword.value for keyword in call.keywords})
