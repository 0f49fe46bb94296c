"""Fills in the panel's HTML from the Jinja macros in the templates folder."""

from splatapp.experiments.pages import templates


def render(template: str, macro: str, **values: object) -> str:
    """The HTML of one macro. The template escapes `values`, so a file's name shows as text."""
    macros = templates(__package__, "templates").get_template(template).module
    return valid_unicode(getattr(macros, macro)(**values)).strip()


def valid_unicode(text: str) -> str:
    """`text` with a question mark for each byte of a file name that is not Unicode, which viser could not send."""
    return text.encode(errors="replace").decode()
