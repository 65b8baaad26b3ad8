"""A learned model as one offline page."""

from base64 import b64encode
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from som_agents.core.figures import svg_of
from som_agents.logs import charts, sections
from som_agents.logs.scenario import Scenario
from som_agents.opponents.learned.learned import Learned
from som_agents.report.templating import environment


def page(learned: Learned, scenario: Scenario | None) -> str:
    report, action, folder = learned["report"], learned["columns"]["action"], files("som_agents.logs") / "templates"
    charted = list(learned.get("timelines", {}))
    others = [actor for actor in report.get("rules", {}) if actor not in charted]
    return (
        environment()
        .from_string((folder / "page.html").read_text(encoding="utf-8"))
        .render(
            style=Markup((folder / "page.css").read_text(encoding="utf-8")),
            title=f"Inferring {action}"
            if "trait" in learned
            else f"How each {learned['columns']['actor']} sets its {action}",
            headline=sections.headline(learned),
            notices=[*report.get("notices", []), *(scenario.notices if scenario else [])],
            scenario=list(sections.reactions(scenario, action)) if scenario and scenario.set else [],
            accuracy=list(sections.accuracy(report)),
            trait_chart=_image(learned, None, None) if "trait" in learned else None,
            actors=[_actor(learned, actor, scenario) for actor in (*charted, *others)],
            not_charted=report["players"] - len(charted) if charted else 0,
            evidence=list(sections.evidence(report, action)),
        )
    )


def _actor(learned: Learned, actor: str, scenario: Scenario | None) -> dict[str, Any]:
    report, timeline = learned["report"], learned["timelines"].get(actor)
    outlook = timeline and charts.outlook_of(learned, actor, scenario)
    tables = [
        *sections.effects(report, actor, learned["columns"]["action"]),
        *(sections.next_periods(outlook) if outlook else ()),
    ]
    return {
        "name": actor,
        "episode": timeline and timeline["episode"] and f"{learned['columns']['episode']} {timeline['episode']}",
        "chart": timeline and _image(learned, actor, scenario),
        "rule": list(sections.rule(report, actor, with_effects=False)),
        "tables": tables,
    }


def _image(learned: Learned, actor: str | None, scenario: Scenario | None) -> str:
    svg = svg_of(charts.figure_of(learned, actor, scenario))
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
