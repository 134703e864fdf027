"""Which options stand for fields of the spec, and advice about fields in terms of options."""

import re
from collections.abc import Mapping

from ullage.inputs.overrides import FIELD_BY_OPTION

_OPTION_BY_FIELD = {field: option for option, field in FIELD_BY_OPTION.items()}
_FIELD = re.compile(r"(?:spec\.)?(?P<field>\b(?:model|context|capacity|gpu|engine)(?:\.\w+)+)")
_RULE_ON_SIBLINGS = re.compile(r"spec\.(?P<parent>context|engine\.overrides): (?P<rule>.*)")
_VALUE = r"true|[\w-]*[0-9][\w-]*(?:\.[\w-]+)?"
_SET_FIELD = re.compile(rf"\b(?P<verb>[Ss])et {_FIELD.pattern} to (?P<value>{_VALUE})\b")


def option_name(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def given_settings(parameters: Mapping[str, object]) -> dict[str, object]:
    """From a command's parameters, the options that were given and stand for a field."""
    values = {option_name(name): value for name, value in parameters.items()}
    return {
        option: value
        for option, value in values.items()
        if option in FIELD_BY_OPTION and value is not False and value not in (None, (), [])
    }


def in_option_terms(text: str) -> str:
    """Rewords advice about a manifest for someone who has only a command line."""

    def option(match: re.Match[str]) -> str:
        return _OPTION_BY_FIELD.get(match["field"], match[0])

    def usage(match: re.Match[str]) -> str:
        if match["field"] not in _OPTION_BY_FIELD:
            return match[0]
        verb = "Use" if match["verb"] == "S" else "use"
        return f"{verb} {option(match)} {match['value']}".removesuffix(" true")

    def with_paths(match: re.Match[str]) -> str:
        return re.sub(r"\bmax[A-Z]|\btypical[A-Z]", rf"{match['parent']}.\g<0>", match["rule"])

    text = _RULE_ON_SIBLINGS.sub(with_paths, text)
    text = text.replace("in engine.extraArgs", "in engine.extraArgs, which needs a manifest (-f)")
    return _FIELD.sub(option, _SET_FIELD.sub(usage, text))
