import contextvars
import json
import logging
import sys

from ullage.process.logs import JsonLines, TextLines, subject

FORGERY = 'said "x"\n{"level":"error"}\x1b[2J'


def line(formatter, exc_info=None):
    record = logging.LogRecord("ullage.x", logging.WARNING, "", 0, "Pod %s", (FORGERY,), exc_info)
    record.reason = "Forbidden"

    def about_chat():
        subject.set({"namespace": "team", "llmdeployment": "chat"})
        return formatter.format(record)

    return contextvars.copy_context().run(about_chat)


def test_a_record_is_one_json_line_with_its_deployment_and_its_exception():
    try:
        raise KeyError("lost")
    except KeyError:
        (text,) = line(JsonLines(), sys.exc_info()).splitlines()
    fields = json.loads(text)
    assert fields.pop("exception").endswith("KeyError: 'lost'")
    assert fields.pop("time").endswith("+00:00")
    assert fields == {
        "level": "warning",
        "logger": "ullage.x",
        "message": f"Pod {FORGERY}",
        "namespace": "team",
        "llmdeployment": "chat",
        "reason": "Forbidden",
    }


def test_quoted_text_neither_forges_a_plain_line_nor_steers_the_terminal():
    text = line(TextLines())
    assert text.isprintable()
    assert "WARNING namespace=team llmdeployment=chat reason=Forbidden Pod said" in text
