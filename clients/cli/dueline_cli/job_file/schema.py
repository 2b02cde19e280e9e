"""The JSON Schema of the file, made from the same settings that read it."""

from typing import Any, get_type_hints

from dueline_cli.commands.job_definition import Definition
from dueline_cli.job_file import commands
from dueline_cli.job_settings import SETTINGS, Setting

# Where an option's help speaks of the command line, or a key has no option of its own.
_MEANINGS = {
    "params": "Each run's data: a table, or JSON text.",
    "label": "Only workers with these labels take it.",
    "exclude": "Skip the ticks on these dates, in the job's zone.",
    "enabled": "Each sync resumes or pauses the job. Left out, a pause stays as it is.",
    "paused": "Each sync pauses or resumes the job. Left out, a pause stays as it is.",
}
_SAYS_WHAT_TO_RUN = {"anyOf": [{"required": ["script"]}, {"required": ["command"]}]}


def job_file_schema() -> dict[str, Any]:
    options = get_type_hints(Definition, include_extras=True)

    def described(setting: Setting) -> dict[str, Any]:
        meaning = _MEANINGS.get(setting.key)
        if meaning is None:
            [option] = options[setting.key.replace("-", "_")].__metadata__
            meaning = option.help.replace("--", "").partition("  [default")[0]
        default = {} if setting.default is None else {"default": setting.default}
        return {"description": meaning, **setting.kind.schema, **default}

    keys = {setting.key: described(setting) for setting in SETTINGS}
    for key, meaning in commands.MEANINGS.items():
        keys[key] = {"description": meaning, **commands.SCHEMAS[key]}
    table = {
        "type": "object",
        "additionalProperties": False,
        "properties": keys,
        # Accepted, but not offered for completion.
        "patternProperties": {
            f"^{key.replace('-', '[-_]')}$": keys[key] for key in keys if "-" in key
        },
    }
    return {
        # Editors of TOML read this draft, and not all read later ones.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Dueline jobs",
        "description": "The jobs of one owner, for `dueline jobs sync`.",
        "type": "object",
        "required": ["owner"],
        "additionalProperties": False,
        "properties": {
            "owner": {
                "description": "A sync deletes this owner's jobs that are not in the file.",
                "type": "string",
                "pattern": "\\S",
            },
            "defaults": {
                "description": "Settings for each job that does not give its own.",
                **table,
            },
            "jobs": {
                "description": "Each job, by its name.",
                "type": "object",
                "additionalProperties": table,
            },
        },
        # Each job needs something to run, unless the defaults give it.
        "anyOf": [
            {"required": ["defaults"], "properties": {"defaults": _SAYS_WHAT_TO_RUN}},
            {"properties": {"jobs": {"additionalProperties": _SAYS_WHAT_TO_RUN}}},
        ],
    }
