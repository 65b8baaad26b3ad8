"""Every public name has its arguments and an example that runs."""

import doctest
import inspect
import re

import pytest

from docs.write_api import PAGE, members, page, public_names, signature

NAMES = {name: value for _, name, value in public_names() if name == value.__name__}


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_tells_its_arguments(name):
    text = inspect.getdoc(NAMES[name])
    told = {word for names in re.findall(r"^    ([\w*, ]+): ", text, re.M) for word in re.findall(r"\w+", names)}
    # Options that several methods share are told once, under **keywords.
    shared = re.search(r"^    \*\*", text, re.M)
    assert shared or told >= set(re.findall(r"(?:\(|, )\**(\w+)(?==|,|\))", signature(name, NAMES[name])))
    assert "Example:" in text


@pytest.mark.parametrize("name", NAMES)
def test_its_examples_run(name, newcomer):
    value, runner, report = NAMES[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    for documented in (value, *(code for _, code in (members(value) if inspect.isclass(value) else ()))):
        example = doctest.DocTestParser().get_doctest(inspect.getdoc(documented), dict(NAMES), name, None, 0)
        runner.run(example, out=report.append)
    assert not runner.failures, "".join(report)


def test_the_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run: make docs"
