"""Where the replies lie in a rendered chat."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from shardmill.columns.text.messages import is_learnt
from shardmill.columns.text.tracing import Rendering, Span, Traced, shared_start
from shardmill.compute.rejected import Rejected

# What has the shape of a control token, whether or not the tokenizer has it as one.
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_LONGEST_TAG = 64


class UnlearntEnd(Exception):
    """The template's {% generation %} blocks leave out an end token. No row is at fault."""


@dataclass(frozen=True)
class Replies:
    """Finds the spans of a chat's `whole` rendering that are to be learnt.

    `render_first` renders the chat's first messages, with or without the prompt for a reply.
    """

    chat: Traced
    whole: Rendering
    render_first: Callable[[int, bool], Rendering]
    special_tokens: re.Pattern[str]

    def spans(self, blocks: Sequence[Span]) -> list[Span]:
        """Give the learnt spans: those of the template's {% generation %} blocks, if it has any."""
        messages = self.chat.messages
        replies = [turn for turn, message in enumerate(messages) if message["role"] == "assistant"]
        learnt = [turn for turn in replies if is_learnt(messages[turn])]
        if blocks:
            left_out = [self._found(turn) for turn in replies if turn not in learnt]
            spans = [block for block in blocks if not any(_overlap(block, s) for s in left_out)]
            for turn in learnt:
                self._check_blocks(turn, spans)
            return spans
        return [span for turn in learnt for span in self._without_others(turn)]

    def endings(self, spans: Sequence[Span]) -> Iterator[Span]:
        """Find where each span teaches to stop, if it goes on after what its reply says.

        That is at its end token, or else at its last visible character.
        """
        text, ends = self.whole.text, [end for _, end in self._passages(lambda _: True)]
        for start, stop in spans:
            said = max((end for end in ends if start <= end <= stop), default=start)
            if token := self.special_tokens.search(text, said, stop):
                yield token.span()
            elif length := len(text[said:stop].rstrip()):
                yield said + length - 1, said + length

    def _passages(self, is_wanted: Callable[[int], bool]) -> list[Span]:
        """List the spans of what the wanted turns say, in the order of the text."""
        numbers = (n for n, passage in enumerate(self.chat.passages) if is_wanted(passage.turn))
        return sorted(self.whole.span(n) for n in numbers if self.whole.times(n))

    def _said(self, turn: int) -> list[Span]:
        return self._passages(lambda own: own == turn)

    def _found(self, turn: int) -> Span:
        """Find a reply that the template does not mark.

        It starts where the prompt for it stops, and ends as it would if it were the last message.
        Many templates rewrite earlier turns, so only the text next to the reply is compared.
        """
        if not turn and is_learnt(self.chat.messages[turn]):
            raise Rejected(
                "it starts with a reply. Put a system or user message first, or give it weight 0"
            )
        prompt = self.render_first(turn, True) if turn else Rendering("")
        is_last = turn + 1 == len(self.chat.messages)
        through = self.whole if is_last else self.render_first(turn + 1, False)
        start = self._outside_tags(self.whole.agreement(prompt))
        end = self._outside_tags(self.whole.agreement(through))
        if opening := self._unasked_prompt(prompt.text, through.text):
            end = max(self.whole.text.rfind(opening, start, end), 0) or end
        said = self._said(turn) or [(start, start)]
        start, end = min(start, said[0][0]), max(end, said[-1][1])
        return start, self._through_end_token(said[-1][1], end)

    def _unasked_prompt(self, prompt: str, through: str) -> str | None:
        """Give the token that opens the next reply, if the template always ends with a prompt."""
        ending = through[len(through) - shared_start(prompt[::-1], through[::-1]) :]
        # An end token, the opening one, and then a role's name.
        _, *runs = self.special_tokens.split(ending)
        return runs[2] if len(runs) > 3 and runs[3].strip() else None

    def _outside_tags(self, place: int) -> int:
        """Go back to a tag's start, where two texts agree only on its first characters."""
        start, stop = max(place - _LONGEST_TAG, 0), place + _LONGEST_TAG
        for pattern in (self.special_tokens, _TAG):
            for tag in pattern.finditer(self.whole.text, start, stop):
                if tag.start() < place < tag.end():
                    return tag.start()
        return place

    def _through_end_token(self, said: int, end: int) -> int:
        """Take in the token that follows a reply which has no end token so far.

        gpt-oss ends a last reply with another token than the rest, and GLM stops at the next role.
        """
        text = self.whole.text
        if self.special_tokens.search(text, said, end):
            return end
        start = len(text) - len(text[end:].lstrip())
        token = self.special_tokens.match(text, start)
        if not token and not text[said:end].strip():
            token = _TAG.match(text, start)
        return token.end() if token and start not in self.whole.typed else end

    def _without_others(self, turn: int) -> list[Span]:
        """Find a reply less what other roles say inside it, as a tool does in Gemma 4's."""
        start, end = found = self._found(turn)
        others = self._passages(lambda own: not is_learnt(self.chat.messages[own]))
        if not (inside := [other for other in others if _overlap(other, found)]):
            return [found]
        stop = self.whole.agreement(self.render_first(turn + 1, False), before=inside[0][0])
        resumed = [first for first, _ in self._said(turn) if first >= inside[-1][1]]
        spans = [(start, min(self._outside_tags(stop), inside[0][0]))]
        return spans + [(first, end) for first in resumed[:1]]

    def _check_blocks(self, turn: int, blocks: Sequence[Span]) -> None:
        """Check that the template's blocks hold a reply's last words, and its end token."""
        if not (said := self._said(turn)):
            return
        last = said[-1][1]
        end = next((end for start, end in blocks if start < last <= end), None)
        if end is None:
            raise Rejected(
                f"the chat template's generation blocks leave out message {turn + 1}. Give it "
                "weight 0 with rows.map, or name another template with `template`"
            )
        goes_on = "tool_calls" in self.chat.messages[turn]
        if not (goes_on or self.whole.text[last:end].strip()):
            after = self._through_end_token(last, end)
            if not any(start < after <= stop for start, stop in blocks):
                raise UnlearntEnd


def _overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]
