"""A learned model as one offline page."""

from importlib.resources import files

from som_agents.logs import charts, outlooks, sections
from som_agents.logs.scenario import Scenario
from som_agents.opponents.learned.learned import Learned
from som_agents.report.templating import environment


def page(learned: Learned, scenario: Scenario | None, products: list[outlooks.Product] | None = None) -> str:
    """`products` spares the work of finding the scenario in each again."""
    template = (files("som_agents.logs") / "templates" / "page.html").read_text(encoding="utf-8")
    products, actors = products or outlooks.products(learned, scenario), dict[str, list[charts.Chart]]()
    for timeline in sorted(learned.get("timelines", ()), key=lambda timeline: sections.natural(timeline["actor"])):
        actors.setdefault(timeline["actor"], []).append(charts.chart_of(timeline, products))
    parts = {"sections": sections, "outlooks": outlooks, "products": products, "actors": actors}
    return environment().from_string(template).render(parts, learned=learned)
