"""Takes a model's private thinking out of its reply, in the markup of each family of models."""

import re

_LONGEST_REPLY = 50_000
_NAME = (
    r"(?:\w+:)?(?:(?:inner|internal|private|hidden)[_-]\w+|internal|private"
    r"|think(?:ing)?|thoughts?|reason(?:ing)?|analysis|reflection|scratch_?pad|monologue)"
)
_BLOCKS = (
    (rf"<{_NAME}(?: [^<>\n]{{0,80}})?>", rf"</{_NAME} ?>"),
    (r"\[think(?:ing)?\]", r"\[/think(?:ing)?\]"),
    (r"<details\b[^<>\n]{0,200}>", r"</details>"),
    (r"\AThinking\.\.\.\n", r"\n\.\.\.done thinking\."),
    (r"◁think▷", r"◁/think▷"),
    (rf"<\|(?:begin_of|start)_{_NAME}\|>", rf"<\|(?:end_of|end)_{_NAME}\|>"),
    (rf"<\|{_NAME}\|>", rf"<\|(?:/{_NAME}|content)\|>"),
    (r"<\|channel>", r"<channel\|>"),
    (r"\AHere is my thought process:", r"Here is my response:"),
    # gpt-oss's channels, from a server that drops their special tokens.
    (r"(?-i:\Aanalysis(?=[A-Z]))", r"assistantfinal"),
)
_MARK_BEGINS = r"(?=[<\[◁\n]|\A|Here is|assistant)"
"""True wherever one of those marks begins. It spares trying them all at each character."""
_MARKUP = re.compile(f"{_MARK_BEGINS}(?:{'|'.join(f'({opening})|({closing})' for opening, closing in _BLOCKS)})", re.I)
_CHANNEL = re.compile(r"<\|channel\|> ?(\w*)(?:(?!<\|channel\|>).)*?<\|message\|>|<\|channel\|>", re.S)
_SPECIAL = re.compile(r"<\|start\|>\w*|<\|\w+\|>|</?(?:response|final)>|</s>\Z", re.I)
# A server with no stop sequence lets the model write the next turns of the chat too.
_NEXT_TURN = re.compile(r"\n(?:User|Human): .{0,2000}?\n(?:Assistant|AI):|<\|(?:im_start|start_header_id)\|>user", re.S)


def visible(reply: str) -> str:
    """The reply without the model's private thinking, finished or not."""
    text = reply.strip()
    if channels := list(_CHANNEL.finditer(text)):
        text = text[channels[-1].end() :] if channels[-1][1] == "final" else ""
    own_turn = _NEXT_TURN.split(_outside_blocks(text), maxsplit=1)[0]
    return _SPECIAL.sub("", own_turn).strip()[-_LONGEST_REPLY:]


def is_markup(token: str) -> bool:
    return bool(_MARKUP.fullmatch(token) or re.fullmatch(r"<\|(channel|message)\|>", token))


def left_open(prompt: str) -> str:
    """The tag with which a chat template has begun the reply's thinking, or nothing."""
    found = re.search(rf"(<{_NAME}>|\[think\]|◁think▷)\s*\Z", prompt[-80:], re.I)
    return found[1] if found else ""


def opens_unseen(reply: str) -> bool | None:
    """Whether the reply closes thinking that its server's chat template opened. None if it has no markup."""
    first = _MARKUP.search(reply)
    return first and bool(re.fullmatch(r"</(\w+:)?think>", first[0]))


def _outside_blocks(text: str) -> str:
    kept: list[str] = []
    depth = start = 0
    for mark in _MARKUP.finditer(text):
        if (mark.lastindex or 0) % 2:
            kept += [] if depth else [text[start : mark.start()]]
            depth += 1
        elif depth:
            depth -= 1
        else:
            kept.clear()  # The chat template opened this block, so all before it was thinking.
        start = mark.end()
    return "".join(kept) + ("" if depth else text[start:])
