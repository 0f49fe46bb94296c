"""How an option and a group of options are declared."""

from enum import Enum
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field


class OnResume(Enum):
    """Whether an unfinished run may go on with another value for an option."""

    FIXED = "fixed"
    FREE = "free"  # any value, however the run is resumed
    LOWER = "lower"  # a lower value, with --resume
    HIGHER = "higher"  # a higher value, with --resume
    MOVED = "moved"  # the same plugin in another folder, with --resume


def option(
    default: Any, description: str, *, on_resume: OnResume | None = None, alias: str | None = None, **limits: Any
) -> Any:
    """Declares an option.

    `description` is its help in docs/options.md and in a run's report. `on_resume` overrides the rule of its group.
    `alias` is a second, clearer spelling for users to type; runs store the option under the name of its attribute.
    `limits` are pydantic's, such as `ge=1`.
    """
    traits: dict[str, Any] = {"on_resume": on_resume and on_resume.value, "alias": alias}
    return Field(default, description=description, json_schema_extra=traits, **limits)


class OptionGroup(BaseModel):
    """The options of one concern. The heading and the docstring of a group open its section in docs/options.md."""

    # Only `Config` is ever validated, so building a validator for each group would waste time at every start.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    heading: ClassVar[str]
    on_resume: ClassVar[OnResume] = OnResume.FIXED

    @classmethod
    def resume_rules(cls) -> dict[str, OnResume]:
        """By option: the rule that it declares, or else that of this group."""
        return {name: OnResume(cls._trait(name, "on_resume") or cls.on_resume) for name in cls.model_fields}

    @classmethod
    def aliases(cls) -> dict[str, str]:
        """The name of the option that each alias stands for."""
        return {alias: name for name in cls.model_fields if (alias := cls._trait(name, "alias"))}

    @classmethod
    def _trait(cls, name: str, trait: str) -> Any:
        traits = cls.model_fields[name].json_schema_extra
        return traits.get(trait) if isinstance(traits, dict) else None
