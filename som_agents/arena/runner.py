"""Runs an experiment into a folder, or resumes the one that is there."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from som_agents.arena.changes import check_continues, without_state
from som_agents.arena.fingerprint import fingerprints
from som_agents.arena.journal import CallJournal, DecisionJournal, RunHalted
from som_agents.arena.match import play_match
from som_agents.arena.pairings import check_pairings
from som_agents.arena.plan import Match, Plan
from som_agents.arena.roster import Roster
from som_agents.core.errors import BadInput, SomError, import_extra
from som_agents.core.secrets import scrub
from som_agents.llm.calls import Reply
from som_agents.llm.faults import ModelUnusable
from som_agents.llm.settings import ModelSettings
from som_agents.report import write_report
from som_agents.results import Results
from som_agents.results.exports import write_exports
from som_agents.results.records import Move, OnMoves, Outcome
from som_agents.results.store import StorageFailed, Store

log = logging.getLogger("som_agents")

Play = Callable[[Match, list[Any], OnMoves], Awaitable[Outcome]]
"""Plays a match from these memories, and reports its moves as they come."""

_FAILURES_THAT_STOP_A_RUN, _GRACE_SECONDS = 3, 2


class Watcher:
    """Follows a run as it happens. Its methods are called on the run's thread."""

    results: Results | None = None
    """Set when the run ends, in whatever way."""

    def __init__(self, on_moves: OnMoves | None = None) -> None:
        self._on_moves = on_moves

    def started(self, matches: int, finished: int) -> None: ...

    def moved(self, match: Match, moves: list[Move], calls: int, spent: float) -> None:
        if self._on_moves:
            self._on_moves(moves)

    def finished(self, match: Match) -> None: ...


class RunIncomplete(SomError):
    """The run stopped early or lost some matches. `results` has the rest, and the folder can resume.

    Args:
        message: Why it stopped.
        results: What had finished.

    Example:
        >>> from som_agents import play
        >>> def gives_up(view, seed):
        ...     return 1 // (2 - view.round)
        >>> try:
        ...     play("guess-average", gives_up, "random")
        ... except RunIncomplete as error:
        ...     print(error.results.status["state"])
        failed
    """

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


async def run_plan(
    plan: Plan, folder: Path, watcher: Watcher, *, budget: float | None, ray: bool | str, allow_changes: bool
) -> Results:
    # The fingerprints come before any player is tried, which may change its state.
    matches, roster, parts, resuming = plan.matches(), Roster(plan), fingerprints(plan), Store.exists(folder)
    if not resuming:  # Before the folder is made, so that bad input leaves nothing behind.
        await _check(matches, roster, budget)
    async with AsyncExitStack() as stack:
        if ray:
            import_extra("ray", "ray")
            from som_agents.arena.cluster import pool

            await stack.enter_async_context(pool.connected(plan, ray))
        store = stack.enter_context(Store.open(folder, write=True))
        records, changed = check_continues(plan, store, parts, allow_changes=allow_changes)
        done = store.finished()
        pending = [match for match in matches if match.id not in done]
        if resuming:
            await _check(pending, roster, budget)
        store.restart_unfinished(changed)
        store.save_settings(plan.settings(), records)
        journal = CallJournal(store, roster, plan.experiment.concurrency, budget)
        watcher.started(len(matches), len(done))
        play: Play = partial(play_match, roster, partial(DecisionJournal, journal.reply))
        state, cause = "stopped", "It was interrupted, by Ctrl-C or another signal."
        try:
            if ray:
                play = stack.enter_context(closing(pool.Pool(plan, roster, journal, len(pending)))).play
            failures = await _Run(store, play, journal, watcher, pending).play(_at_once(plan, len(pending), budget))
            state, cause = "finished", ""
            if journal.halted:
                state, cause = "stopped", str(journal.halted)
            elif failures:
                state, cause = "failed", f"{len(failures)} of {len(matches)} matches failed. {failures[0]}"
        except Exception as error:
            state, cause = "failed", _cause(error)
            raise
        finally:
            with suppress(StorageFailed):  # The run has stopped for that very cause.
                status = {"state": state, "cause": scrub(cause) or None}
                store.save_meta(status=status, fingerprints=without_state(records, parts, fingerprints(plan)))
            results = watcher.results = Results(folder, calls=journal.calls)
            try:
                write_exports(store, folder)
                write_report(results)
            except SomError as error:
                cause = cause or str(error)
    if cause:
        raise RunIncomplete(scrub(cause), results)
    return results


def _at_once(plan: Plan, matches: int, budget: float | None) -> int:
    """How many matches are played at a time: as many as calls, so that a run's memory does not grow with its size.

    Against an API a few more begin too, which would else end alone with most slots idle. But a budget should buy whole
    games, and a local model gains from more matches only while its cache holds their prompts.
    """
    is_served = plan.models and all(isinstance(m, ModelSettings) and not m.is_local for m in plan.models.values())
    calls = plan.experiment.concurrency
    return 1 if plan.has_human else matches if is_served and budget is None and matches < 2 * calls else calls


def _cause(error: Exception) -> str:
    """With the notes, which say where in its game it arose."""
    words = str(error) if isinstance(error, SomError) else f"{type(error).__name__}: {error}"
    return " ".join([words, *getattr(error, "__notes__", ())])


async def _check(matches: list[Match], roster: Roster, budget: float | None) -> None:
    if not (budget is None or budget >= 0):
        raise BadInput(f"A budget is a number of dollars, 0 or more, not {budget}.")
    for model in {seat.model for match in matches for seat in match.cell.seats if seat.model}:
        if budget is not None and roster.cost(model, Reply("", input_tokens=1)) is None:
            raise BadInput(
                f"A budget needs a price, and that of {model} is not known. "
                "Set input_price and output_price in its [models.NAME] table."
            )
    await check_pairings(matches, roster)


class _Run:
    def __init__(self, store: Store, play: Play, journal: CallJournal, watcher: Watcher, pending: list[Match]) -> None:
        self._store, self._play_match, self._journal, self._watcher = store, play, journal, watcher
        self._queue = deque(pending)
        needed = {match.after for match in pending}
        self._ended = {match.id: asyncio.Event() for match in pending if match.id in needed}
        self._failures: list[str] = []
        self._failed_at: list[int] = []

    async def play(self, at_once: int) -> list[str]:
        """The causes of the matches that failed."""
        tasks = [asyncio.create_task(self._work()) for _ in range(at_once)]
        workers: asyncio.Future[Any] = asyncio.gather(*tasks)
        aborted = asyncio.ensure_future(self._journal.aborted.wait())
        try:
            await asyncio.wait([workers, aborted], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([workers], timeout=_GRACE_SECONDS)
            if workers.done():
                workers.result()
        finally:
            # Each by itself: once one has raised, cancelling `workers` no longer reaches the others.
            for task in (aborted, *tasks):
                task.cancel()
            await asyncio.gather(workers, *tasks, return_exceptions=True)
        return self._failures

    async def _work(self) -> None:
        while self._queue:
            match = self._queue.popleft()
            try:
                if match.after in self._ended:
                    await self._ended[match.after].wait()
                if self._journal.halted:
                    return
                await self._play(match)
            except (ModelUnusable, StorageFailed) as error:
                self._journal.abort(error)
            finally:
                if match.id in self._ended:
                    self._ended[match.id].set()
            # A match of scripts never waits, and Ctrl-C must get its turn.
            await asyncio.sleep(0)

    async def _play(self, match: Match) -> None:
        memories = self._store.memories(match.after) if match.after else []
        if match.after and not memories:
            return
        place = {"cell": match.cell.id, "chain": match.chain, "number": match.number, "warmup": match.is_warmup}
        save = partial(self._store.put_match, id=match.id, **place)
        save(status="started")
        try:
            outcome = await self._play_match(match, memories, partial(self._record, match))
            save(status="done", **outcome._asdict())
        except RunHalted:
            return
        except (ModelUnusable, StorageFailed):
            raise
        except Exception as error:  # One failed match must not lose the others.
            log.debug("The match %s failed.", match.id, exc_info=error)
            save(status="failed", error=scrub(cause := _cause(error)))
            self._failures.append(cause)
            # Failures with no reply from any model between them mean that the rest would fail too.
            self._failed_at.append(self._journal.used)
            if isinstance(error, SomError) and self._failed_at.count(self._journal.used) >= _FAILURES_THAT_STOP_A_RUN:
                self._journal.abort(RunHalted(cause))
        else:
            self._watcher.finished(match)

    def _record(self, match: Match, moves: list[Move]) -> None:
        self._store.add_moves(moves)
        self._watcher.moved(match, moves, self._journal.calls, self._journal.spent)
